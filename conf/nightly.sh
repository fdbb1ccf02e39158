#!/bin/sh
# The nightly job for cron. Edit the three settings, run `make dist` once, and add:
#   15 2 * * *  /path/to/cbir-spark/conf/nightly.sh
# cron mails the output. The exit code is not 0 when someone should look.
set -eu

SOURCE="${SOURCE:-/data/photos}"
INDEX="${INDEX:-/data/photo-index}"
MASTER="${MASTER:-local[*]}"

cd "$(dirname "$0")/.."
PATH="$PWD/.venv/bin:$PATH"
case "$INDEX" in
s3*://*) PROPERTIES=conf/s3.properties ;;
*) PROPERTIES=conf/spark.properties ;;
esac

# --py-files ships the package. The executors' Python needs only its dependencies.
exec spark-submit --master "$MASTER" --properties-file "$PROPERTIES" "$@" \
    --py-files dist/cbir_spark.zip jobs/index.py "$SOURCE" --index "$INDEX"
