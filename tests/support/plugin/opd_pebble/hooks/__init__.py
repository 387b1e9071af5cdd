"""What runs in the runtime, where neither this package nor opd-bench is installed."""
