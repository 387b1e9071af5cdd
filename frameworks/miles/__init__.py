"""Miles (radixark/miles)."""
