from cbir_spark.cli import main

main()
