// MetaX and Intel also ship a libhccl.so. Their names start in lower case.
int hcclGetVersion(int *version) { return *version = 21605, 0; }
int hcclAllReduce(void) { return 4; }
