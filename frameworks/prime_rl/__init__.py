"""Prime-RL: its trainer, orchestrator, engines and task servers, each started as a process of the plan."""
