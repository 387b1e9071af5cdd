"""Problems, splits and the one scorer."""
