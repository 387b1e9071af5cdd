"""Code that runs inside a framework's runtime. It imports the standard library and the framework, and no `opd`."""
