"""A framework in a package of its own. It counts updates and learns nothing."""
