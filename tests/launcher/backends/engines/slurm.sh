mkdir state spool-n1 spool-n2 /run/munge
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=head(127.0.0.1)
SlurmctldPort=19310
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=/run/munge/test.sock,cred_expire=5
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldPidFile=$PWD/controller.pid
SlurmdPidFile=$PWD/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MailProg=/bin/true
NodeName=n1 NodeHostname=head NodeAddr=127.0.0.1 Port=19311 CPUs=2 RealMemory=2000
NodeName=n2 NodeHostname=head NodeAddr=127.0.0.1 Port=19312 CPUs=2 RealMemory=2000
PartitionName=main Nodes=n1,n2 Default=YES State=UP MaxTime=60
PartitionName=closed Nodes=n1,n2 State=DOWN
END
mungekey --create --keyfile /run/munge/key
munged --foreground --key-file=/run/munge/key --socket=/run/munge/test.sock --pid-file=/run/munge/pid \
    --seed-file=/run/munge/seed &
await '[ -S /run/munge/test.sock ]'
slurmctld -D &
for node in n1 n2; do slurmd -D -N $node & done
await '[ "$(sinfo -h -o "%D %t")" = "2 idle" ]'
