# An autoscaling Ray cluster for KubeRay. The head takes no workers and should run on a lasting machine, since it holds
# the coordinator. The other nodes may be spot machines.
#
#   kubectl create secret generic timl --from-env-file=FILE
#   kubectl apply --filename cluster/raycluster.yaml
#   kubectl port-forward service/timl-head-svc 8265
#
# FILE sets RAY_AUTH_TOKEN and whatever your storage needs, such as AWS_ACCESS_KEY_ID. The image is built from
# infra/Dockerfile: push it to your own registry, and name it below.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: timl
spec:
  rayVersion: 2.61.0
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 120
    envFrom: [{secretRef: {name: timl}}]
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        restartPolicy: Never
        securityContext: {runAsNonRoot: true}
        containers:
          - name: head
            image: registry.example/timl-dist:0.1.0
            envFrom: [{secretRef: {name: timl}}]
            resources:
              requests: {cpu: "4", memory: 8Gi}
              limits: {cpu: "4", memory: 8Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsNonRoot: true}
          containers:
            - name: worker
              image: registry.example/timl-dist:0.1.0
              envFrom: [{secretRef: {name: timl}}]
              resources:
                requests: {cpu: "8", memory: 16Gi}
                limits: {cpu: "8", memory: 16Gi}
