# The nightly job on Kubernetes:
#   kubectl apply -f conf/kubernetes-rights.yaml -f conf/kubernetes.yaml
#
# It needs an image of Spark 4.1 with Python 3.11 or later, the package's dependencies, and this
# repository at /opt/cbir-spark after `make dist`. kubernetes-rights.yaml gives the driver its rights
# on pods, configmaps and services. The secret `cbir-s3` holds AWS_ACCESS_KEY_ID,
# AWS_SECRET_ACCESS_KEY and AWS_REGION.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: cbir-index
spec:
  schedule: "15 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 5 # The waits between these tries outlast a killed run's lease.
      template:
        spec:
          serviceAccountName: cbir-spark
          restartPolicy: Never
          containers:
            - name: driver
              image: &image registry.example/cbir-spark:0.2.0
              workingDir: /opt/cbir-spark
              command: [/opt/spark/bin/spark-submit]
              args:
                - --master=k8s://https://kubernetes.default.svc
                - --properties-file=conf/s3.properties
                - --conf=spark.jars.ivy=/tmp/ivy
                - --conf=spark.kubernetes.container.image=$(IMAGE)
                - --conf=spark.kubernetes.namespace=$(NAMESPACE)
                - --conf=spark.kubernetes.driver.pod.name=$(POD_NAME)
                - --conf=spark.driver.host=$(POD_IP)
                - --conf=spark.executor.instances=4
                - --conf=spark.executor.cores=4
                - --conf=spark.executor.memoryOverhead=4g # 1 GB for each core's Python worker.
                - --py-files=dist/cbir_spark.zip
                - jobs/index.py
                - s3://bucket/photos
                - --index=s3://bucket/photo-index
              envFrom:
                - secretRef: { name: cbir-s3 }
              env:
                - { name: IMAGE, value: *image }
                - { name: NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
                - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
                - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
              resources:
                requests: { cpu: "1", memory: 5Gi }
