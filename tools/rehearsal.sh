#!/usr/bin/env bash
# A private Slurm cluster of four nodes with pretend GPUs, for rehearsing a campaign and for the tests. Needs root.
#   rehearsal.sh serve DIR           runs the cluster until it is ended
#   rehearsal.sh enter DIR [CMD...]  a shell, or one command, on its login node
#   rehearsal.sh node DIR NAME       inside it: starts that node's daemon again
# It lives in its own network, process and mount namespaces. It sees loopback only, and ends whole with its first process.
set -euo pipefail

verb=${1:?serve, enter or node} dir=$(realpath -m "${2:?a folder for the cluster}")
self=$(realpath "${BASH_SOURCE[0]}")
export SLURM_CONF=$dir/slurm.conf PATH=$dir/bin:$PATH:/usr/sbin:/sbin
# The addresses are in another order than the names, and sort differently as text and as numbers.
declare -A address=([n1]=127.0.0.30 [n2]=127.0.0.9 [n3]=127.0.0.20 [n4]=127.0.0.100)

write_files() {
  mkdir -p "$dir"/{state,spool,dev,bin,log}
  printf '127.0.0.1 localhost login\n' >"$dir/hosts"
  cat >"$SLURM_CONF" <<CONF
ClusterName=rehearsal
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$dir/munge.sock,cred_expire=10
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/%n.pid
SlurmctldLogFile=$dir/log/slurmctld.log
SlurmdLogFile=$dir/log/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait=15
MessageTimeout=30
SlurmdTimeout=20
MinJobAge=3600
NodeName=DEFAULT CPUs=64 RealMemory=1000000 Gres=gpu:8
CONF
  local node gpu port=17000
  for node in n1 n2 n3 n4; do
    echo "NodeName=$node NodeAddr=${address[$node]} Port=$((++port))" >>"$SLURM_CONF"
    echo "${address[$node]} $node" >>"$dir/hosts"
  done
  echo "PartitionName=gpu Nodes=n[1-4] Default=YES MaxTime=INFINITE State=UP" >>"$SLURM_CONF"
  for gpu in {0..7}; do
    ln -sf /dev/null "$dir/dev/gpu$gpu"
  done
  echo "Name=gpu File=$dir/dev/gpu[0-7]" >"$dir/gres.conf"
  cat >"$dir/bin/nvidia-smi" <<'SCRIPT'
#!/bin/sh
[ "$1" = --query-gpu=name ] || exit 1
for _ in 0 1 2 3 4 5 6 7; do echo "NVIDIA ${OPD_PRETEND_GPU:-H100} (pretend)"; done
SCRIPT
  # There is no Pyxis here. This drops its options, and the real srun runs the step on the host.
  cat >"$dir/bin/srun" <<'SCRIPT'
#!/bin/bash
kept=()
for word; do [[ $word == --container-* || $word == --no-container-* ]] || kept+=("$word"); done
exec "$(type -ap srun | grep -vxF "$0" | head -n 1)" "${kept[@]}"
SCRIPT
  chmod +x "$dir"/bin/*
}

case $verb in
serve)
  write_files
  rm -f "$dir/ready"
  echo $$ >"$dir/pid"
  exec unshare --net --pid --uts --fork --kill-child --mount-proc "$self" inside "$dir"
  ;;
inside)
  ip link set lo up
  ip address add 127.0.0.11/8 dev lo # with 127.0.0.1 alone, Slurm resolves no address at all
  mount --bind "$dir/hosts" /etc/hosts
  hostname login
  [[ -e $dir/munge.key ]] || mungekey --create --keyfile "$dir/munge.key"
  munged --force --key-file "$dir/munge.key" --socket "$dir/munge.sock" --pid-file "$dir/munge.pid" \
    --seed-file "$dir/munge.seed" --log-file "$dir/log/munge.log"
  slurmctld -c
  for node in n1 n2 n3 n4; do
    "$self" node "$dir" "$node"
  done
  until [[ $(sinfo --noheader --states=idle --format=%D) == 4 ]]; do sleep 0.2; done
  touch "$dir/ready"
  echo "The cluster is up. Enter it with: $self enter $dir"
  trap exit INT TERM
  while true; do sleep 3600 & wait $!; done
  ;;
node)
  # shellcheck disable=SC2016
  unshare --uts sh -c 'hostname "$1" && slurmd -c -N "$1"' - "${3:?a node}"
  ;;
enter)
  shift 2
  read -r first _ <"/proc/$(cat "$dir/pid")/task/$(cat "$dir/pid")/children" || true
  exec nsenter --target "$first" --net --pid --mount --uts --wd="$PWD" "${@:-$SHELL}"
  ;;
*)
  echo "Unknown verb $verb. Use serve, enter or node." >&2
  exit 2
  ;;
esac
