# Regular expressions for what surrounds the wordings of causes.yaml. All but `prefixes` ignore letter case.
# Every repeat has a bound, so that a long line costs no more than its length.

# What srun, Ray, torchrun and loggers put before a message.
prefixes:
  - '\([^()]{1,160}\)'
  - '\[[^\[\]]{1,160}\]:?'
  - '[\d:,./TZ+-]{1,40}(?=\s)'
  - '(?:ERROR|CRITICAL|FATAL|WARNING|WARN|INFO|DEBUG)\b:?'
  - '[EWIF]\d{4}\b'
  - '[\w/.-]{1,120}\.py:\d+\]?'
  - '[a-z][\w.-]{0,40}\d:(?=\s)'
  - '[|│]'
  - 'what\(\):'
speaker: ['\bpid=\d+', '\[rank\d+\]', '^\d+:(?=\s)']
raised:
  - '(?-i:[\w.]{0,120}\w(Error|Exception|Interrupt)(\([\w.]{1,80}\))?(:|$))'
  - '(?-i:(Exception|\w{1,40}(\.\w{1,60}){0,8}\.[A-Z]\w{1,60}):)'

error_level: ['(?-i:\b(ERROR|FATAL|CRITICAL)\b)', '\b(error|exception|fatal): ']
quiet_level:
  - '(?-i:(?<!=)\b(INFO|DEBUG)\b)'
  - '^.{0,120}?\b(warn(ing)?\b|\w{1,40}Warning:)'
  - '(?-i:\bW\d{3,4} | W \d+ \d+\])'
# Programs that report a fatal fault as a warning.
loud_warning:
  - NCCL WARN|CUDA initialization
  - killed due to|marked (as )?dead
  - ChildFailedError|exitcode
  - (loss|grad\w{0,6}( norm)?) is (nan|not finite)
# Text that a program only shows: source, settings, samples.
quoted:
  - '^(except|raise|assert|if|elif|return|import|from|def|class|export|echo) [\w("''$]'
  - '^wandb: .{0,200}\b(loss|reward|kl|grad_norm) -?\d'
  - '^(#|\+ |>>> |(print|logger\.\w{1,12})\()'
  - '^["{ ]{0,4}''(?!loss|grad_norm|step)[\w.-]{1,60}'': '
  - '^"(?!loss|grad_norm|step|message|error)[\w.-]{1,60}": '
  - '^(?-i:[A-Z][A-Z0-9_]{1,60})=\S'
  - '^[\w.-]{1,60} \.{3,80} '
  - '\b(Namespace|ServerArgs)\(|non-default args|Running entrypoint'
  - '(?<!error )\b(sample|response|completion|prompt)s?\b[^:="'']{0,40}[:= ] ?\[?["''](\w|\.\.\.)'
  - '["''](prompt|response|completion|output|text|content)["'']: ?["'']'
  - '^(model |sample )?(prompt|response|completion|generated text|question|assistant|user)( \d{1,6})?:'
  - '\b(First rollout sample|Finish rollout|Generated text):'
  - '</?(think|answer)>|\\boxed\{'
harmless:
  - '\b(optional|skipp(ed|ing)|fall(ing|s)? ?back|ignor(e|ed|ing) (import|it|this|error)|continuing|non-fatal)\b'
  - '\b(will (retry|try again|ask again)|retrying|retry (in )?\d|trying (again|(the )?next port|port|another))'
  - '\bmay not be an issue|\b(safe(ly)?|can) (to |be )?(safely )?ignored?\b|\bit is expected\b'
  - '\bSTEP \S{1,40} ON \S{1,80} CANCELLED AT \S{1,40} \*\*\*'
  - '\berrors?[:=] ?(none|null|0)\b|\b(NODE_FAIL|OOMKilled)"?[:=] ?(0|false)\b'
  - '\b(to (avoid|prevent)|if you (see|get|hit|encounter|run into)) (an? )?(CUDA )?out of memory'
  - '\bpy-?spy\b|metrics (exporter|agent)|\bwandb: |Unable to register cu\w{1,6} factory|\bdashboard\b.{0,40}\bfailed'
  - "pip's dependency resolver|Failed to start the dashboard|is over \\d+% full|Can't propagate RLIMIT"
  - 'memory allocation failed with OOM|memory mapping failed with OOM'

not_finite_cues: [nan, ": inf", ":inf", "=inf", " inf ", norm inf, loss inf, "-inf", finite]
not_finite:
  - '(?<!val[/_ ])(?<!valid[/_ ])(?<!test[/_ ])(?<!max_)(?<!clip_)(?<![a-z])(loss|grad(ient)?\.?[_ ]norm)(/mean)?["'']?( is| was)? ?[:=]? {0,12}(tensor\(|np\.float\d\d\()?[-+]?(nan|inf|infinity|infinite|not finite|non-finite)\b'
  - '\bnumber of nan iterations: {1,8}[1-9]'
  - '(?<!no )\b(nan|non-finite)( or inf)? (loss|grad\w{0,6})( norm)? (detected|encountered|found|at)\b'
finite:
  - '(?<![a-z])(loss|(?P<grad>grad)(ient)?\.?[_ ]norm)(/mean)?["'']? ?[:=]? {0,12}(tensor\(|np\.float\d\d\()?-?\d'

# Lines that say how far a program has come. Only a line with one of a landmark's cues is tried on its patterns.
landmarks:
  quote_ends:  # what the same process wrote since quote_begins was a sample
    cues: ["[ground_truth]", "[score]", "</think>", "</answer>"]
    patterns: ['\[(ground_truth|score)\]', '^(?!.{0,600}(<think>|\[prompt\]|\[response\])).{0,600}</(think|answer)>']
  quote_begins:
    cues: ["[prompt]", "[response]", "<think>"]
    patterns: ['\[(prompt|response)\]|<think>']
  retrying:  # a passing error just before it was caught
    cues: [retrying, will retry, trying again]
    patterns: ['\b(retrying|will retry|trying again)\b']
  ignored:  # Python went on after the traceback that follows
    cues: [exception ignored, "--- logging error ---"]
    patterns: ['Exception ignored (in|on|while)|--- Logging error ---']
  trained:  # a framework's own word that training is over, so what follows is teardown
    cues: [training progress, final validation metrics, finished!, has been reached, after training is done]
    patterns:
      - 'Training Progress: 100%|Final validation metrics|\[after training is done\]'
      - '\b(trainer|training) finished!|Max number of (steps|epochs) has been reached'
  succeeded:  # the same, if any update came before it
    cues: [status 0, code 0, "status: 0", "code: 0", successfully, succeeded, state=completed]
    patterns:
      - '\b(job|run|training|trainer|launcher|script|finished|done)\b.{0,40}\bexit(ed|ing)?( with)?( exit)? (status|code):? 0\b'
      - '^\W{0,4}(process )?exit(ed)?( with)? (status|code):? 0\b'
      - '\b(job( \d{1,12})?|run|training|benchmark|evaluation) (has )?(finished|completed) successfully\b'
      - 'Job ''\S{1,80}'' succeeded|\bState=COMPLETED\b'
  finished:  # believed only where nothing has failed, since scripts and `finally` print it in any case
    cues: [training finished, training complete, training done, training is, finished training, orchestrator finished]
    patterns: ['\btraining (is )?(finished|completed?|done)\b(?! for)|\bfinished training\W{0,3}$|Orchestrator finished']
  update:  # training has outlived all that came before
    cues: [step, iteration, "update ", "'loss'", "• loss", "'rollout/"]
    patterns:
      - '\bstep:(?P<update>\d{1,9}) - '
      - '\bstep (?P<update>\d{1,9}): \{'
      - '(?<!micro )\bStep (?P<update>\d{1,9}) \|'
      - '\biteration {1,9}(?P<update>\d{1,9})/ {0,9}(?P<last>\d{1,9}) \|'
      - '\bTotal step time: \d|• Loss: -?\d'
      - '={5} Step (?P<update>\d{1,9})/\d{1,9} ={5}'
      - '\b(rollout|perf) (?P<update>\d{1,9}): \{'
      - '\b(update|step|iteration) (?P<update>\d{1,9})( ?(/|of) ?(?P<last>\d{1,9}))?:? (done|finished|completed?)\b'
      - '(?<!micro )(?<!micro-)\b(global_step|update|step|iteration)["'']?[ :=]{1,3}(?P<update>\d{1,9})\b.{0,60}(loss|reward|kl|grad_norm)["'']?[ :=]{1,3}-?\d'
      - '\{''loss'': ''?-?\d'
  generated:  # as `serving`, and then as `stopping` unless this is a log of training
    cues: [processed prompts, evals finished, results saved]
    patterns: ['Processed prompts: 100%|Evals finished|\bresults saved\b']
  stopping:  # from here the noise of a teardown is no failure, but a fault still is
    cues: [sigterm received, shutting down fastapi]
    patterns: ['SIGTERM received|Shutting down FastAPI']
  starting:  # another program begins in the same log
    cues: [ray instance, ray cluster, detected platform, starting training, starting rl, "server_args="]
    patterns: ['Started a local Ray instance|Connected to Ray cluster|detected platform|Starting (training|RL)\b']
  serving:  # a server has started, or answers
    cues: [200 ok, throughput, startup complete, ready to roll, init engine, init complete]
    patterns:
      - '"(POST|GET) /\S{0,40}(completions|generate)\S{0,40} HTTP/[\d.]{1,3}" 200 OK'
      - '\b(generation throughput:|gen throughput \(token/s\):) (?!0\.0+\b)\d'
      - 'Application startup complete|fired up and ready to roll|init engine \(.{0,80}\) took|NCCL INFO.{0,200}Init COMPLETE'

# An exception that says too little gets its cause from its traceback: from the innermost frame, or from any of them.
frames:
  - cause: bad_config
    frame: ', in \w{0,30}(validate|verify|check)\w{0,30}_(args|config)$'
    raising: '^(Value|Assertion|NotImplemented)Error'
  - cause: bad_config
    frame: '(/configs?/\w{1,60}|config|arguments|server_args|arg_utils)\.py", line \d{1,9}, in _{0,2}(post_init|validate|verify|check)'
    raising: '^(Value|Assertion|NotImplemented)Error'
  - cause: unsupported_model
    frame: 'configuration_auto\.py", line \d{1,9}, in __getitem__'
    raising: '^KeyError'
  - cause: weight_sync_mismatch
    frame: ', in \w{0,30}weight_loader\w{0,9}$|, in load_weights$'
    raising: '^(Assertion|Key)Error|^RuntimeError.{0,80}(size|shape)'
  - cause: resource_limit
    frame: 'multiprocess\w{0,3}/(synchronize|shared_memory|heap)\.py"'
    raising: 'No space left on device'
    instead_of: disk_full
  - cause: hub_access
    frame: '/huggingface_hub/(file_download|_snapshot_download|hf_api|utils/_http)\.py"'
    raising: '^\S{0,80}(Timeout|Connect|HTTP|SSL|Proxy|Protocol|Network|ChunkedEncoding)'
    is_innermost: false
