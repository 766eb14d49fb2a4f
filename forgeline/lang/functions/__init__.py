"""The functions of the language, each expanded into IR operations. A trailing `_` keeps a builtin usable."""
