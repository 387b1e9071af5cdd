"""The constants that no fit gives, each with its ground. The fitted ones are in `config/calibration.json`."""

GIB = 2**30

BANDWIDTH_TB_S = {
    "H100": 3.35,
    "H200": 4.8,
    "B200": 8.0,
    "GB200": 8.0,
    "GH200": 4.0,
    "A100": 2.039,
    "A100-40GB": 1.555,
    "L40S": 0.864,
}
"""From NVIDIA's data sheets."""
BYTES_PER_FLOP = 3.35 / 989.4  # an H100's, for a GPU that is not listed
VISIBLE_GIB_PER_GB = 0.995  # the driver shows 79.6 GiB of 80 GB, and 179.1 of 180
CPU_FLOPS, CPU_BANDWIDTH = 1e11, 1e10  # only their ratio counts: a fit on the machine sets the scale

LAYER_S = 3e-3 / 40  # a decoding step's floor, from a lone request's published speed on 40 layers
CPU_LAYER_S = 0.55e-3  # the same in transformers: one token through 8 tiny layers against 2, on an AMD EPYC
SCORING_S = 22e-6  # for a token, beyond its FLOPs: together they give the published teachers' latency
FORWARD_MFU, TRAINING_MFU = 0.5, 0.4  # of large matrix products, for prefill and to carry a fit to another model
LOGPROB_PASS = 0.37  # of `train_s`, from a small model's log
DRIFT_UPDATES = 5  # in which the student's lengths become its teacher's
SWAP_BYTES_S, SWAP_S = 5e9, 5.0  # between a GPU and the host, and to put engines to sleep and wake them
LINK_BYTES_S = 3e11  # of a collective between GPUs: two thirds of what an H100's NVLink carries one way
DISK_BYTES_S, LAUNCH_S = 1e9, 120.0  # for exports and for loading a benchmark's engines

RESPONSE_SHARE, RESPONSE_SIGMA, PROMPT_TOKENS = 1 / 3, 0.65, 200
"""Unmeasured lengths: the median as a share of the limit, and the spread, both about caesar_cipher's."""

TRAINER_GIB = 5.0  # CUDA's context, NCCL's buffers and the layer that is being gathered
ASLEEP_GIB = 2.0  # what a role leaves on a GPU while another has its turn
PROCESS_GIB = 0.5  # of a process with torch
CACHED_SHARE = 0.3  # the most of a peak's activations that is taken to be the allocator's cache
SAFE_SHARE = 0.96  # of a memory, up to which a role fits
SAFE_TEACHER_FRACTION = 0.8  # a published teacher ran out of memory at 0.9

ONE_RUN, LEAST, OTHER_GPU, OTHER_MODEL, GUESS = 1.25, 1.15, 1.4, 1.8, 2.0
"""The factors of a range: for a fit on one run, the least for any fit, for scaling, and for an assumed figure."""

MINIATURE_CORES = 2.4  # at work at once: one for the trainer, and the rest for the engines and their client
