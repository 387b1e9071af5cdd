"""The client-side distillation loop, free of torch and of any service's SDK."""
