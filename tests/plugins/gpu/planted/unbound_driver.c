/* A library that needs a symbol which nothing defines, as beside a wrong version of another. */
extern const int absent_table[];

__attribute__((visibility("default"))) int first_entry(void) { return absent_table[0]; }
