# The causes of `opd diagnose`, with the wordings of the programs that a run launches. A wording is plain text in any
# letter case, where * stands for anything within a line, and ^ and $ for the two ends of its message.
# When one line has several, the strongest kind wins, and then the longest wording. The kinds, from the strongest:
#   root       a cause in itself; the first one that training does not outlive wins
#   broad      a cause unless a root says more
#   doubt      as broad where it is raised; where it is only logged it is a hint, since engines log what they do without
#   echo       what a process reports when a peer has gone quiet; it yields to a crash that came before it
#   ending     Slurm ending the job; whatever follows it is ignored
#   crash      a process died of something of its own, as it does of any exception that no wording explains
#   hint       a cause only near the end of a log that shows nothing better
#   exit       says that the job failed, and not why
#   aftermath  what a process reports when a peer has died
#   complaint  an error that is only logged; it counts only among a log's last lines
gpu_oom:
  advice: A GPU ran out of memory. For a trainer, lower layout.trainer.tokens_per_gpu and raise context_parallel. For a
    teacher, lower layout.teacher.memory_fraction, since prompt log-probabilities need room outside the KV cache.
  root:
    - CUDA out of memory
    - torch.OutOfMemoryError
    - cuda.OutOfMemoryError
    - cuda*error*out of memory
    - cuda failure*out of memory
    - CUresult*out of memory
    - out of memory*cumem_allocator
    - failed to CUDA calloc
    - cudaErrorMemoryAllocation
    - CUDA_ERROR_OUT_OF_MEMORY
    - "[CUDA]: out of memory"
    - CUBLAS_STATUS_ALLOC_FAILED
    - CUDNN_STATUS_ALLOC_FAILED
    - HIP out of memory
    - Out of memory while warming up
    - No available memory for the cache blocks
    - Free memory on device*on startup is less than
    - is less than desired GPU memory utilization
    - KV cache is needed, which is larger than the available
    - larger than the maximum number of tokens that can be stored in KV cache
    - not enough GPU memory
    - Not enough memory*mem-fraction-static
    - leave no GPU memory for the KV cache
    - memory capacity is unbalanced
    - Prefill out of memory
    - Error*Decode out of memory
    - Out of memory. Try to lower your batch size
    - alloc_req_slots runs out of memory
host_oom:
  advice: A node ran out of main memory, which often happens while a checkpoint is saved or Adam runs on the CPU. Use
    nodes with more memory, or switch off layout.trainer.cpu_optimizer.
  root:
    - node running low on memory
    - killed due to memory pressure
    - ray.exceptions.OutOfMemoryError
    - RayOutOfMemoryError
    - ObjectStoreFullError
    - Detected * oom-kill event
    - "oom-kill:"
    - invoked oom-killer
    - Detected * oom_kill event
    - "exit type: NODE_OUT_OF_MEMORY"
    - OOMKilled
    - "Out of memory: Kill"
    - Memory cgroup out of memory
    - "task*: Out Of Memory"
    - State=OUT_OF_MEMORY
    - Exceeded job memory limit
    - Exceeded step memory limit
    - exceeded memory limit*being killed
    - exceeded virtual memory limit
    - Not enough host memory
    - can't allocate memory
    - "DefaultCPUAllocator: not enough memory"
    - std::bad_alloc
    - ArrayMemoryError
    - ArrowMemoryError
    - ^MemoryError
  broad: [Cannot allocate memory]
resource_limit:
  advice: A limit of the process or its container was reached while the node had room. Compare `ulimit -Ha` and
    `df /dev/shm` inside a job with the evidence. The cluster's administrator can raise the hard limits on open files,
    processes and locked memory.
  root:
    - Too many open files
    - error*EMFILE
    - received 0 items of ancdata
    - filedescriptor out of range in select
    - inotify*limit reached
    - can't start new thread
    - pthread_create*failed
    - pthread_create*Resource temporarily unavailable
    - Thread creation failed
    - failed to spawn thread
    - failed to create new OS thread
    - thread*Resource temporarily unavailable
    - fork*Resource temporarily unavailable
    - ThreadPoolBuildError
    - "what():*Resource temporarily unavailable"
    - blas_thread_init*RLIMIT_NPROC
    - ibv_*Cannot allocate memory
    - ibv_reg_mr*failed
    - ibv_create_cq*failed
    - ibv_create_qp*failed
    - max locked memory*ulimit
    - shared memory segment*No space left on device
    - Error while creating shared memory segment
    - failed to extend /dev/shm
    - /dev/shm*No space left on device
    - No space left on device*/dev/shm
    - unable to write to file </torch_*No space left on device
    - unable to allocate shared memory*No space left on device
    - unable to allocate shared memory
    - insufficient shared memory
    - workers are out of shared memory
    - "killed by signal: Bus error"
    - exceeds /dev/shm size
    - Insufficient space in /dev/shm
    - File size limit exceeded
  doubt: ["BlockingIOError: [Errno 11] Resource temporarily unavailable", "Error: Resource temporarily unavailable"]
port_in_use:
  advice: A port was taken, by another job or by what an earlier one left. Set first_port in the site, below the node's
    ephemeral range, or exclude the node.
  root:
    - address already in use
    - Error*Address in use
    - Error*Failed to bind to address
    - EADDRINUSE
    - is trying to use a port number
    - port * is already in use
    - port is already allocated
    - port* is not available in * seconds
    - is used by a process already
    - Failed to bind to*already occupied
    - Ray is trying to start at*but is already running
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
    - StorageFull
    - OutOfDiskError
    - Not enough disk space
    - database or disk is full
    - PytorchStreamWriter failed writing file
    - inline_container.cc*unexpected pos
weight_sync_mismatch:
  advice: The engines could not take the trainer's weights, so whatever they generated afterwards is void. Pin the
    engine's MoE backend, and check that both sides use the same model and tensor layout.
  root:
    - is not a valid data dimension
    - weight sync mismatch
    - Weight version mismatch
    - weight checksum*mismatch
    - check_weights engine reported failure
    - weight transfer had*shape mismatches
    - "Unknown parameter name: "
    - "Unsupported parameter name: "
    - size mismatch for*copying a param
    - Attempted to load weight*into parameter
    - no module or parameter named
    - Following weights were not initialized from checkpoint
    - key(s) in state_dict
    - Failed to update parameter online
    - failed to update weights
    - Error in *update_weights
  broad:
    - Updating weights for the generation policy failed
    - Exception during collective_rpc for weight update
    - Policy generation refit failed
    - size mismatch for
    - weight update failed
    - weight sync failed
    - "KeyError: '*layers.*weight"
context_overflow:
  advice: A sequence was longer than a server's context. A teacher needs sampling.context_tokens + 1 on vLLM and + 6 on
    SGLang.
  root:
    - maximum context length is*however
    - exceed*maximum context length
    - Error*maximum context length
    - longer than the model's context length
    - longer than the maximum model length
    - Input length*exceeds the maximum allowed length
    - exceeds*max_model_len
    - context_length_exceeded
    - max_tokens must be at least 1, got -
    - max_tokens must be at least 1, got 0
    - max_new_tokens must be at least 0, got -
    - max_tokens*is too large
    - max_token_len must be greater than the sequence length
    - exceeds max_token_len
    - Error*sequence_length=*is larger than
    - Error*Prompt length*is longer than
bad_config:
  advice: The program refused its settings. Mend the key, flag or size that the evidence names, in the recipe, the layout
    or the runtime's settings in the site. `opd plan` writes what the program is given.
  root:
    - "error: unrecognized arguments"
    - "error: the following arguments are required"
    - "error: argument -"
    - "error: ambiguous option"
    - "Error: No such option"
    - "Error: Invalid value for '-"
    - "Unrecognized options:"
    - Some specified arguments are not used by the HfArgumentParser
    - ConfigCompositionException
    - MissingConfigException
    - OverrideParseException
    - LexerNoViableAltException
    - ConfigAttributeError
    - ConfigKeyError
    - omegaconf.errors.
    - Missing mandatory value
    - ^Could not override '
    - ^Could not append to config
    - ^Error parsing override
    - ^Error merging override
    - ^Cannot find primary config
    - ^In '*Could not find '
    - ^mismatched input '*expecting
    - ^no viable alternative at input
    - Key '*' is not in struct
    - Error parsing orchestrator config
    - TOMLDecodeError
    - is greater than the derived max_model_len
    - is greater than the derived context_length
    - is less than total desired GPUs
    - is larger than the number of available GPUs
    - number of required GPUs exceeds
    - Not enough GPUs
    - Not enough resources to allocate
    - Cannot provide a placement group
    - ResourceInsufficientError
    - Duplicate GPU detected
    - Multiple Ranks are using the same GPU
    - invalid device ordinal
    - Invalid generic resource (gres) specification
    - Requested node configuration is not available
    - More processors requested than permitted
    - "error: invalid partition"
    - Requested time limit is invalid
    - Invalid account or account/partition
    - Invalid qos specification
    - Memory specification can not be satisfied
    - AF_UNIX path length cannot exceed
    - The framework's parser rejects the config
    - The framework's parser resolves the config differently
    - vLLM has no setting
    - refuses *flags. Mend
  broad:
    - Extra inputs are not permitted
    - No available node types can fulfill resource request
    - ActorUnschedulableError
  doubt:
    - validation error* for *Config
    - validation error* for *Args
    - validation error* for *Settings
    - divisible by
    - not divisible
    - evenly divisible
    - must be a multiple of
    - must be multiple of
    - must divide
    - only support equal chunk
    - Config.__init__() got an unexpected keyword argument
    - Error*batch_size*must be
    - Error*batch_size*should be
    - Error*parallel_size*must be
    - Error*n_gpus_per_node must be
    - Error*Invalid parallel dims
    - Error*world*size*must be equal to
    - Error*world size*does not match
    - Error*Please set at least one of
    - Error*You have set both
    - Error*mutually exclusive
    - "Error: --"
    - Error*requires --
    - Error*is smaller than max_model_len
    - Error*max_num_batched_tokens*max_model_len
    - Error*hf_validate_args
    - Error*in hf config*is not equal to
    - Error*total GPUs*!=
    - Error*exceeds the number of GPUs
    - Error*Expandable segments are not compatible
    - yaml.scanner.ScannerError
    - yaml.parser.ParserError
unsupported_model:
  advice: The framework, the engine or Transformers has no implementation of this model's architecture. Use a runtime
    that is recent enough for the model, or another model or framework.
  root:
    - Model architecture*not supported
    - Model architecture*not yet supported
    - does not recognize this architecture
    - Unrecognized configuration class
    - Unrecognized model in
    - has no SGLang implementation
    - has no vLLM implementation
    - Transformers implementation of*is not compatible with
    - no mapping for this model architecture
    - GGUF model with architecture*is not supported
  doubt:
    - Unsupported model architecture
    - Unsupported architecture
    - Unknown architecture
    - "Unsupported model:"
    - Unsupported model type
    - Unsupported model_type
    - Unknown model_type
    - Unknown model type
    - Unknown model name
    - "Unregistered model type"
    - Model type* not supported
    - model_type* not supported
    - architecture* is not supported
    - No bridge*for
    - ForCausalLM*not supported
    - ForConditionalGeneration*not supported
hub_access:
  advice: A model, a tokenizer or a data set could not be had from the hub. Check its name, accept its licence and set
    HF_TOKEN if it is gated, wait if the rate is limited, or download it where there is a route and give its folder.
  root:
    - GatedRepoError
    - RepositoryNotFoundError
    - RevisionNotFoundError
    - DisabledRepoError
    - LocalEntryNotFoundError
    - LocalTokenNotFoundError
    - HfHubHTTPError
    - XetDownloadError
    - DatasetNotFoundError
    - OfflineModeIsEnabled
    - access gated repo
    - access a gated repo
    - is a gated dataset
    - is not a local folder and is not a valid model identifier
    - couldn't connect to*to load
    - Couldn't reach*on the Hub
    - Couldn't reach the Hugging Face Hub
    - outgoing traffic has been disabled
    - Invalid repository ID or local directory
    - CAS service error
    - "Consistency check failed: file should be of size"
  doubt:
    - HFValidationError
    - EntryNotFoundError
    - Repo id must be in the form
    - Error*host='huggingface.co'
    - Error*.hf.co'
    - Error*for url*huggingface.co
    - Error*for url*/resolve/
    - Error*for url*/api/models/
    - Error*for url*/api/datasets/
    - Max retries exceeded with url*/resolve/
    - Max retries exceeded with url*/api/models/
    - Can't load*If you were trying to load it from
container:
  advice: The image could not be imported, mounted or started, so the program never ran. Check the runtime's image in the
    site, the registry's credentials, and that every mounted folder exists on every node.
  broad:
    - "error: pyxis:"
    - spank_pyxis.so*failed
    - "enroot-*: failed to"
    - "[ERROR] URL*returned error code"
    - "[ERROR] Invalid image"
    - "[ERROR] Could not*digest"
    - "[ERROR] Failed to mount"
    - "[ERROR] No such file or directory*.sqsh"
    - "[ERROR] *enroot/hooks.d"
    - "nvidia-container-cli: *error"
    - "FATAL:  *container"
    - "FATAL:  *image"
    - "FATAL:  *mount"
    - "FATAL:  *Unable to handle"
    - "FATAL:  *while performing build"
    - "FATAL:  *.sif"
    - container creation failed
    - Failed to create user namespace
    - squashfuse*failed
    - Error response from daemon
    - Cannot connect to the Docker daemon
    - connect to the Docker daemon socket
    - OCI runtime create failed
    - pull access denied
    - ImagePullBackOff
    - ErrImagePull
  root: [unrecognized option '--container-]
missing_dependency:
  advice: A module, library or program is missing where the process runs. Check the site's entry under runtimes, on
    every node.
  root: ["fatal error: *.h: No such file or directory"]
  broad:
    - "execve(): *No such file or directory"
    - Exited with exit code 127
    - error while loading shared libraries
    - "nvcc: not found"
    - "nvcc: No such file or directory"
    - "ld: cannot find -lcuda"
    - The runtime lacks what this run needs*is not installed
    - is not installed, and*needs it
  doubt:
    - ModuleNotFoundError
    - No module named
    - No module named 'vllm._C
    - "ImportError: "
    - PackageNotFoundError
    - cannot open shared object file
    - ": command not found"
    - "exec: *: not found"
    - Could not find nvcc
    - Failed to find C compiler
    - Ninja is required
    - CUDA_HOME*not set
    - CUDA_HOME does not exist
    - libcuda.so cannot found
    - "No such file or directory: '*nvcc'"
    - "No such file or directory: 'ninja'"
    - "No such file or directory: 'gcc'"
    - Error*is not installed
    - Error*Please install
version_mismatch:
  advice: Everything is installed, but two parts do not fit. Use the runtime's image as it was built, or install the
    versions that the framework pins, the same on every node, and rebuild extensions after PyTorch changes.
  root:
    - "Version mismatch: The cluster was started with"
    - Mismatched NCCL version
    - NCCL version mismatch
    - NCCL library is too old
    - NCCL library is not backwards compatible
  broad: [The runtime lacks what this run needs*but must be, "symbol lookup error: "]
  doubt:
    - "ImportError: *undefined symbol"
    - "undefined symbol: "
    - cannot import name *from
    - "ImportError: *version `*not found"
    - GLIBC*not found
    - No module named 'vllm.
    - No module named 'sglang.srt.
    - No module named 'transformers.
    - No module named 'huggingface_hub.
    - No module named 'torch.
    - No module named 'triton.
    - No module named 'megatron.core.
    - No module named 'numpy.
    - "AttributeError: module '*has no attribute"
    - "AttributeError: '_OpNamespace'"
    - "AttributeError: *Tokenizer*has no attribute"
    - "AttributeError: '*Cache' object has no attribute"
    - "AttributeError: '*Args' object has no attribute"
    - got an unexpected keyword argument
    - "TypeError: *required positional argument"
    - "TypeError: *positional arguments but"
    - operator torchvision::nms does not exist
    - is already used by a Transformers config
    - is required for a normal functioning of this module, but found
    - is installed with version*which is less than
    - version mismatch
    - version incompatibility
    - VersionConflict
    - version*does not match*version
    - mismatches the version that was used to compile
    - compiled with different CUDA
    - compiled using NumPy 1.x
    - may indicate binary incompatibility
    - Descriptors cannot*be created directly
    - Detected incompatible Protobuf
    - Error*Please upgrade
    - Error*requires* version
    - Error* version *not supported
    - Error*version*is required
    - Error*Found an incompatible version
    - Error*upgrade torch to at least
driver_mismatch:
  advice: The software was built for another CUDA driver or GPU than the node has. Use an image for the node's driver
    and GPU, or have the driver upgraded.
  root:
    - compiled with an unsupported toolchain
    - CUDA driver version is insufficient
    - CUDA Driver version found is*Minimum requirement
    - NVIDIA driver on your system is too old
    - Driver/library version mismatch
    - unsupported display driver
    - forward compatibility was attempted
    - no kernel image is available
    - device kernel image is invalid
    - API call is not supported in the installed CUDA driver
    - cudaErrorInsufficientDriver
    - cudaErrorUnsupportedPtxVersion
    - cudaErrorNoKernelImageForDevice
    - CUDA_ERROR_UNSUPPORTED_PTX_VERSION
    - CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
    - LibRmVersionMismatch
    - "unsatisfied condition: cuda>="
    - Found no NVIDIA driver
    - is not compatible with the current PyTorch installation
    - Unsupported gpu architecture
    - Error*FlashAttention only supports*GPUs
    - is not defined for option 'gpu-name'
    - ptxas*Unsupported .version
cuda_error:
  advice: A GPU kernel failed, with no sign of exhausted memory, a wrong driver or broken hardware. Set
    CUDA_LAUNCH_BLOCKING=1 in the site's env to find the kernel, then try another attention or MoE backend. If it is
    always one node, exclude that node.
  broad:
    - illegal memory access
    - device-side assert triggered
    - unspecified launch failure
    - the launch timed out and was terminated
    - CUBLAS_STATUS_INVALID_VALUE
    - an illegal instruction was encountered
    - misaligned address
    - too many resources requested for launch
    - invalid configuration argument
    - cudaErrorIllegalAddress
    - cudaErrorLaunchFailure
    - cudaErrorAssert
    - CUDA_ERROR_ILLEGAL_ADDRESS
    - CUDA_ERROR_LAUNCH_FAILED
    - CUBLAS_STATUS_EXECUTION_FAILED
    - CUBLAS_STATUS_INTERNAL_ERROR
    - CUDNN_STATUS_EXECUTION_FAILED
    - "block: [*thread: [*Assertion*failed"
    - "CUDA error*: invalid argument"
    - "Triton Error [CUDA]: invalid argument"
    - operation not permitted when stream is capturing
    - operation failed due to a previous error during capture
    - "Xid*): 13,"
    - "Xid*): 31,"
    - "Xid*): 43,"
diverged:
  advice: The loss or the gradient is not finite, so nothing is learnt from there on. Start again with a lower learning
    rate. If it is so from the first update, check the teachers' log-probabilities, and try another attention backend.
  root:
    - found NaN in local
    - found Inf in local
    - NaN in local forward loss
    - Detected NaN or Inf in
    - NaN/Inf detected at
    - is non-finite, so it cannot be clipped
    - returned nan values in its
    - Current loss scale already at minimum
    - The gradient of update*is not finite
    - has logged no finite gradient
    - The gradient is not finite
  doubt:
    - Error*loss is nan
    - Error*loss is not finite
    - Error*NaN loss
    - Error*non-finite loss
    - Error*non-finite grad
    - Error* NaN* in *grad
    - Error* NaN* in *loss
    - Error*grad*norm is nan
    - Error*grad*not finite
    - "Error: probability tensor contains either"
node_failure:
  advice: A node, a GPU or a link failed. Run the same command to resume from the last checkpoint, exclude the node
    under slurm.options, and tell the cluster's operators.
  root:
    - Node failure on
    - DUE TO NODE FAILURE
    - NODE_FAIL
    - uncorrectable ECC error
    - cudaErrorECCUncorrectable
    - CUDA_ERROR_ECC_UNCORRECTABLE
    - uncorrectable NVLink error
    - cudaErrorNvlinkUncorrectable
    - Invalid access of peer GPU memory over nvlink or a hardware error
    - fallen off the bus
    - "Xid*): 48,"
    - "Xid*): 64,"
    - "Xid*): 74,"
    - "Xid*): 79,"
    - "Xid*): 94,"
    - "Xid*): 95,"
    - "Xid*): 119,"
    - "Xid*): 120,"
    - GPU is lost
    - GPU requires reset
    - Unable to determine the device handle for GPU
    - "Error 802: system not yet initialized"
    - Got async event*port error
    - Got async event*fatal error
    - NET/IB*async fatal event
    - mlx5*link down
  broad:
    - "NVRM: Xid"
    - node*has been marked dead
    - NodeDiedError
    - actor is dead because its node has died
  echo:
    - IBV_WC_RETRY_EXC_ERR
    - NET/IB*Got completion*error 12
    - NET/IB*Got completion*status=12
    - transport retry counter exceeded
nccl_timeout:
  advice: A collective never completed, and no log shows why. Compare the ranks' stack dumps and NCCL traces; the one
    that differs is where to look.
  echo:
    - collective operation timeout
    - WorkNCCL*before timing out
    - ProcessGroupNCCL*watchdog got stuck
    - NCCL*operations have failed or timed out
    - NCCL*timeout detected
    - Error*NCCL timeout
    - Heartbeat monitor timed out
    - dump signal*collective timeout
    - Timed out waiting*for recv operation to complete
    - Timed out waiting*for send operation to complete
    - failed to pass monitoredBarrier
rendezvous_timeout:
  advice: Processes did not find each other in time. Set network_interface in the site, and if a cold model load was
    the delay, raise startup_timeout.
  echo:
    - waiting for clients
    - DistStoreError
    - RendezvousTimeoutError
    - RendezvousConnectionError
    - client socket has timed out
    - client socket has failed to connect to any network address
    - Timed out initializing process group
    - store->get*timeout
    - "Error: Socket Timeout"
    - connectFullMesh failed
    - no socket interface found
    - socketStartConnect*failed
    - Failed to connect to GCS
    - Unable to connect to GCS
    - Timed out*waiting for GCS
    - Timed out*waiting for node to startup
    - Timed out waiting for node info
    - node timed out during startup
    - Timed out waiting for engine*to start
    - Did not receive response from front-end process
hang:
  advice: The run stopped finishing updates. The stack dumps show where each process waits; if it was only slow, raise
    update_timeout or startup_timeout in the site.
  echo:
    - No update finished
    - Watchdog timeout (
    - deadlock detected
    - RPC call to*timed out
    - Engine iteration timed out
    - RayChannelTimeoutError
    - Server couldn't get a response from detokenizer
time_limit:
  advice: The job ran out of time. Run the same command to resume, with a longer time_limit or a smaller
    checkpoint_every.
  ending: [DUE TO TIME LIMIT, State=TIMEOUT, exceeded its time limit, this job is timed-out]
preempted:
  advice: The scheduler took the nodes back. Run the same command to resume, or use a partition or QOS without
    preemption.
  ending: [DUE TO PREEMPTION, DUE TO JOB REQUEUE, State=PREEMPTED, job*has been preempted, job*was preempted]
failed_check:
  advice: One of the run's own checks found that training would teach nothing, or the wrong thing. Mend what it names,
    or turn that check off as it says.
  root:
    - as in a control experiment, set check_teachers
    - "as in a control experiment, set skip_checks: [logprob_gap]"
    - "as in a control experiment, set skip_checks: [policy_probe]"
    - For a control experiment, set check_teachers
budget:
  advice: The run stopped because its budget is spent. To go on, give the same command with a larger --budget, or raise
    max_usd in the site. In a set, raise --total-budget too, if it has one.
  ending:
    - all but reaches the site's max_usd
    - Too little is left of max_usd
    - Stopped before passing the budget
    - The budget is used up
killed:
  advice: A process was killed by signal 9, and no log says by whom. Most often that is the kernel's out-of-memory killer,
    so look at `sacct -j JOB -o State,MaxRSS` or the node's `dmesg`. Otherwise a person or the scheduler ended it.
  crash:
    - ^Killed$
    - "task*: Killed"
    - "line *: * Killed  "
    - killed by signal 9
    - "killed by signal: Killed"
    - terminated with signal SIGKILL
    - "died with <Signals.SIGKILL"
    - Signal 9 (SIGKILL) received
    - "exitcode: -9"
    - exit code -9
    - exit code 137
unknown:
  advice: No rule explains this failure. The evidence is the first sign of it, so read the log from there.
  ending: ["JOB * ON * CANCELLED AT"]
  crash: [Segmentation fault, Bus error, Illegal instruction, SIGSEGV received, "exitcode: -11", panicked at]
  exit:
    - Exited with exit code
    - failed with exit code
    - "srun: error: Unable to"
    - "srun: error: *launch failed"
    - "srun: error: *task*: Aborted"
    - "sbatch: error:"
    - Job '*' failed
    - ChildFailedError
    - Error executing job with overrides
    - Set the environment variable HYDRA_FULL_ERROR
    - State=FAILED
  aftermath:
    - Traceback (most recent call last)
    - core dumped
    - Fatal Python error
    - terminate called
    - died unexpectedly
    - Received sigquit
    - ActorDiedError
    - ActorUnavailableError
    - RayActorError
    - RayTaskError
    - WorkerCrashedError
    - EngineDeadError
    - Engine core initialization failed
    - CalledProcessError
    - SignalException
    - KeyboardInterrupt
    - CancelledError
    - BrokenPipeError
    - EOFError
    - TimeoutError
    - ConnectionError
    - ConnectError
    - ReadTimeout
    - ConnectTimeout
    - ServerDisconnectedError
    - DistBackendError
    - DistNetworkError
    - Error*Connection refused
    - Error*Connection reset
    - Error*Connection closed by
    - Error*timed out
  complaint: ["error", "exception", "fatal", "critical"]
none:
  advice: No failure was found.
