# The rules of `opd diagnose`. A wording is plain text in any letter case, where * stands for anything within a line
# and a leading ^ for its start. When one line has several, the cause that is listed first wins.
#   root    a cause in itself; the first one in a log wins
#   doubt   a cause unless the log has a root or goes on for long: engines log failed imports that they do without
#   echo    what a process reports when a peer has gone quiet; it counts only when there is no root
#   ending  Slurm ending the job; whatever follows it is ignored
#   error   shows only that something failed
causes:
  gpu_oom:
    advice: A GPU ran out of memory. For a trainer, lower layout.trainer.tokens_per_gpu and raise context_parallel. For a
      teacher, lower layout.teacher.memory_fraction, since prompt log-probabilities need room outside the KV cache.
    root:
      - CUDA out of memory
      - torch.OutOfMemoryError
      - cuda.OutOfMemoryError
      - "CUDA error: out of memory"
      - cuda failure*out of memory
      - failed to CUDA calloc
      - cudaErrorMemoryAllocation
      - CUDA_ERROR_OUT_OF_MEMORY
      - "[CUDA]: out of memory"
      - CUBLAS_STATUS_ALLOC_FAILED
      - CUDNN_STATUS_ALLOC_FAILED
      - HIP out of memory
      - No available memory for the cache blocks
      - is less than desired GPU memory utilization
      - KV cache is needed, which is larger than the available
      - larger than the maximum number of tokens that can be stored in KV cache
      - Not enough memory*mem-fraction-static
      - Error*fill out of memory
  host_oom:
    advice: A node ran out of main memory, which often happens while a checkpoint is saved or Adam runs on the CPU. Use
      nodes with more memory, or switch off layout.trainer.cpu_optimizer.
    root:
      - node running low on memory
      - killed due to memory pressure
      - ray.exceptions.OutOfMemoryError
      - oom-kill
      - oom_kill event
      - OOMKilled
      - "Out of memory: Kill"
      - Memory cgroup out of memory
      - "task *: Out Of Memory"
      - Exceeded job memory limit
      - Exceeded step memory limit
      - Cannot allocate memory
      - can't allocate memory
      - std::bad_alloc
      - ArrayMemoryError
      - ^MemoryError
      - "]: MemoryError"
      - ") MemoryError"
  port_in_use:
    advice: A port was taken, by another job or by what an earlier one left. Set first_port in the site, below the node's
      ephemeral range, or exclude the node.
    root:
      - address already in use
      - EADDRINUSE
      - is trying to use a port number
      - port * is already in use
      - port is already allocated
      - port * is not available in
      - Failed to start the grpc server. The specified port
  stale_file_handle:
    advice: A file on a network file system changed under its reader, typically in a shared kernel cache. Point
      scratch_dir at each node's own disk, and set no cache variable to a shared folder.
    root: [Stale file handle, Stale NFS file handle, "[Errno 116]", "error*ESTALE "]
  disk_full:
    advice: A disk or a quota is full. Free space, or use another --out; a checkpoint with Adam's state takes about seven
      times the model's size.
    root:
      - No space left on device
      - Disk quota exceeded
      - ENOSPC
      - EDQUOT
      - OutOfDiskError
      - database or disk is full
      - PytorchStreamWriter failed writing file
  weight_sync_mismatch:
    advice: The engines could not take the trainer's weights, so whatever they generated afterwards is void. Pin the
      engine's MoE backend, and check that both sides use the same model and tensor layout.
    root:
      - is not a valid data dimension
      - failed to update weights
      - Failed to update parameter online
      - Error in *update_weights
      - Updating weights for the generation policy failed
      - weight sync mismatch
      - weight update failed
      - weight sync failed
      - size mismatch for
      - Attempted to load weight*into parameter
      - There is no module or parameter named
      - Following weights were not initialized from checkpoint
      - key(s) in state_dict
  context_overflow:
    advice: A sequence was longer than a server's context. A teacher needs sampling.context_tokens + 1 on vLLM and + 6 on
      SGLang.
    root:
      - maximum context length
      - longer than the model's context length
      - longer than the maximum model length
      - exceeds the maximum allowed length
      - exceeds*max_model_len
      - is greater than the derived max_model_len
      - context_length_exceeded
      - max_token_len must be greater than the sequence length
      - Error*sequence_length=*is larger than max_length
  missing_dependency:
    advice: A module, library or program is missing where the process runs. Check the site's entry under runtimes, on
      every node.
    doubt:
      - ModuleNotFoundError
      - No module named
      - "ImportError: "
      - PackageNotFoundError
      - cannot open shared object file
      - "undefined symbol: "
      - ": command not found"
      - "exec: *: not found"
      - "execve(): *No such file or directory"
      - GLIBC*not found
      - Could not find nvcc
      - Failed to find C compiler
  driver_mismatch:
    advice: The software was built for another CUDA driver or GPU than the node has. Use an image for the node's driver
      and GPU, or have the driver upgraded.
    root:
      - compiled with an unsupported toolchain
      - CUDA driver version is insufficient
      - NVIDIA driver on your system is too old
      - Driver/library version mismatch
      - unsupported display driver
      - forward compatibility was attempted
      - no kernel image is available
      - cudaErrorInsufficientDriver
      - cudaErrorUnsupportedPtxVersion
      - CUDA_ERROR_UNSUPPORTED_PTX_VERSION
      - CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
      - "unsatisfied condition: cuda>="
      - Found no NVIDIA driver
      - is not compatible with the current PyTorch installation
  node_failure:
    advice: A node, a GPU or a link failed. Run the same command to resume from the last checkpoint, exclude the node
      under slurm.options, and tell the cluster's operators.
    root:
      - Node failure on
      - DUE TO NODE FAILURE
      - NODE_FAIL
      - node*has been marked dead
      - uncorrectable ECC error
      - cudaErrorECCUncorrectable
      - uncorrectable NVLink error
      - fallen off the bus
      - "NVRM: Xid"
      - GPU is lost
      - GPU requires reset
      - Unable to determine the device handle for GPU
      - "Got async event*port error"
      - "Got async event*fatal error"
      - "mlx5*link down"
    echo: [IBV_WC_RETRY_EXC_ERR, "NET/IB*Got completion*error 12", "NET/IB*Got completion*status=12"]
  nccl_timeout:
    advice: A collective never completed, and no log shows why. Compare the ranks' stack dumps and NCCL traces; the one
      that differs is where to look.
    echo:
      - collective operation timeout
      - WorkNCCL*before timing out
      - ProcessGroupNCCL*watchdog got stuck
      - NCCL*operations have failed or timed out
      - NCCL*timeout detected
      - NCCL timeout
      - Heartbeat monitor timed out
  rendezvous_timeout:
    advice: Processes did not find each other in time. Set network_interface in the site, and if a cold model load was
      the delay, raise startup_timeout.
    echo:
      - waiting for clients
      - DistStoreError
      - RendezvousTimeoutError
      - RendezvousConnectionError
      - client socket has timed out
      - Timed out initializing process group
      - "store->get*timeout"
      - "Error: Socket Timeout"
      - connectFullMesh failed
      - Failed to connect to GCS
      - Timed out*waiting for GCS
  hang:
    advice: The run stopped finishing updates. The stack dumps show where each process waits; if it was only slow, raise
      update_timeout or startup_timeout in the site.
    echo: [No update finished, "Watchdog timeout (self.watchdog_timeout", deadlock detected]
  time_limit:
    advice: The job ran out of time. Run the same command to resume, with a longer time_limit or a smaller
      checkpoint_every.
    ending: [DUE TO TIME LIMIT, State=TIMEOUT, exceeded its time limit, this job is timed-out]
  preempted:
    advice: The scheduler took the nodes back. Run the same command to resume, or use a partition or QOS without
      preemption.
    ending: [DUE TO PREEMPTION, DUE TO JOB REQUEUE, State=PREEMPTED, job*has been preempted, job*was preempted]
  unknown:
    advice: No rule explains this failure; the evidence is the first sign of it. A process that is killed by signal 9 and
      says nothing has often met the kernel's out-of-memory killer.
    error:
      - "Error: "
      - "Exception: "
      - ^AssertionError
      - Segmentation fault
      - core dumped
      - Fatal Python error
      - terminate called
      - "*** JOB * CANCELLED AT"
  none:
    advice: No failure was found.

# Regular expressions for lines that hold one of those wordings and yet are no failure.
harmless:
  - NCCL INFO
  - '(?<!NCCL )\bwarn(ing)?\b(?!.*(killed due to|marked dead))'
  - '\w+Warning:'
  - \b(optional|skipp(ed|ing)|fall(ing|s)? ?back|ignor(e|ed|ing) (import|it|this)|will retry|retrying|trying (the )?next port|trying port)\b
  - \bSTEP \S+ ON \S+ CANCELLED AT \S+ \*\*\*
  - '\b(sample|response|completion|prompt)\b[^:]{0,40}(ends|text|output)?:? "'
  - '^\s*(\S+\s+){0,4}(except|raise) \w'
  - '\berror: (none|null|0)\s*$'
# A log whose last line matches one of these ended well, whatever it survived on the way.
finished:
  - \bexit(ed)?( with)? (status|code):? 0\b
  - \b(finished|completed) successfully\b
  - Job '\S+' succeeded
