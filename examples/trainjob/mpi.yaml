# A runtime of your own, and a job that uses it: a launcher runs mpirun, which starts two ranks
# on each of two nodes through their sshd. On one machine mpirun starts all four itself.
#
#   drawbar run examples/trainjob/mpi.yaml
#
# For a cluster, build the Dockerfile in this folder, push it, and name it under each `image`.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: openmpi
  labels:
    trainer.kubeflow.org/framework: mpi
spec:
  mlPolicy:
    mpi:
      sshAuthMountPath: /home/trainer/.ssh
  template:
    spec:
      successPolicy:
        operator: All
        targetReplicatedJobs: [launcher]
      replicatedJobs:
        - name: node
          template:
            spec:
              template:
                spec:
                  securityContext: {runAsUser: 1000, fsGroup: 1000}
                  containers:
                    - name: node
                      image: registry.example.com/trainjob-example:1
                      command: [/usr/sbin/sshd, -De, -f, /dev/null, -p, "2222"]
                      args: [-h, /home/trainer/.ssh/id_rsa, -o, StrictModes=no, -o, PidFile=none]
                      readinessProbe:
                        tcpSocket: {port: 2222}
                        periodSeconds: 2
        - name: launcher
          dependsOn:
            - {name: node, status: Ready}
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              template:
                spec:
                  securityContext: {runAsUser: 1000, fsGroup: 1000}
                  containers:
                    - name: node
                      image: registry.example.com/trainjob-example:1
                      env:
                        - name: OMPI_MCA_plm_rsh_args # Open MPI 4
                          value: &ssh -p 2222 -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null
                        - name: PRTE_MCA_plm_ssh_args # Open MPI 5
                          value: *ssh
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: allreduce
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: openmpi
  trainer:
    numNodes: 2
    numProcPerNode: 2
    command: [mpirun, --bind-to, none, python, train_mpi.py]
