"""`opd advise`: a search over layouts, by their estimates."""
