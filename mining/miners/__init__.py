"""The miners, one to a file. Each imports its kernels only when it is planned."""
