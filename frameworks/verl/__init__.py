"""verl: its v1 `separate_async` trainer on FSDP2, with vLLM for the policy and the teachers."""
