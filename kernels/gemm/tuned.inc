// Written by build/bin/tune_gemms: Blas::key of a product, and which of cuBLASLt's suggestions was fastest.
