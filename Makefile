PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/seaweedfs/bin:$(PATH)

.PHONY: setup demo demo-spark dist test test-quick test-deployment test-model test-s3 test-browser test-floor lint

setup: .venv/installed

# All that the embedded engine and the server need.
.venv/local: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: name it with PYTHON=...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[server,demo]'
	touch $@

.venv/installed: .venv/local
	$(BIN)/pip install --quiet -c constraints.txt -e '.[spark,server,heic,demo,test]'
	touch $@

demo: .venv/local
	$(BIN)/cbir demo --engine local

demo-spark: setup
	spark-submit --properties-file conf/spark.properties jobs/demo.py --folder demo-spark

# The wheel, and the same bytes under the name that spark-submit --py-files wants.
dist: setup
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	cp dist/*.whl dist/cbir_spark.zip

# Fetched once, before two Sparks could race for them.
.venv/jars: .venv/installed
	$(BIN)/python -c 'import cbir_spark; cbir_spark.local_spark().stop()'
	touch $@

test: .venv/jars
	$(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder tests/engines tests/unit

# spark-submit, a small cluster, installed wheels, and the notebooks on a Spark Connect server.
test-deployment: .venv/jars
	$(BIN)/pytest tests/deployment

.venv/embedding: .venv/installed
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e '.[embedding,loaders]'
	touch $@

# Downloads facebook/dinov2-small, unless Hugging Face's cache has it.
test-model: .venv/jars .venv/embedding
	$(BIN)/pytest tests/model

# No Spark.
test-quick: setup
	$(BIN)/pytest -n 2 tests/unit

# Needs SeaweedFS, which micromamba installs if `weed` is not on the PATH.
test-s3: setup
	command -v weed || micromamba create --yes --quiet --prefix $(CURDIR)/.tools/seaweedfs -c conda-forge seaweedfs=4.18
	$(BIN)/pytest tests/s3

# Needs chromium on the PATH.
test-browser: setup
	$(BIN)/pytest tests/server tests/browser

# The built wheel among the libraries of Databricks 16.4: the tests without Spark, then Spark 3.5.
test-floor: setup
	@# As a prerequisite, it would send this long job to the back of the queue.
	$(MAKE) dist
	rm -rf .venv-floor
	$(PYTHON) -m venv .venv-floor
	.venv-floor/bin/pip install --quiet --no-compile -r tests/databricks-16.4.txt
	.venv-floor/bin/pip freeze > .venv-floor/before.txt
	.venv-floor/bin/pip install --quiet --no-compile dist/*.whl
	.venv-floor/bin/pip freeze > .venv-floor/after.txt
	@# Fails if the wheel changed a library, or brought Spark.
	! grep -Fxvf .venv-floor/after.txt .venv-floor/before.txt
	! grep -iE '^(pyspark|delta.spark)' .venv-floor/after.txt
	@# The tests use the embedded engine, whose deltalake needs a later Deprecated.
	grep -iv '^deprecated=' .venv-floor/before.txt > .venv-floor/kept.txt
	.venv-floor/bin/pip install --quiet --no-compile -c .venv-floor/kept.txt \
		deltalake duckdb sqlglot pytest hypothesis ir-measures scikit-image psutil pyspark==3.5.3 delta-spark==3.3.2
	PATH=$(CURDIR)/.venv-floor/bin:$$PATH; pytest -p no:cacheprovider tests/unit & unit=$$!; \
		OTHER_PYTHON=$(CURDIR)/$(BIN)/python pytest tests/floor; spark=$$?; wait $$unit && exit $$spark

lint: setup
	$(BIN)/pip install --quiet -c constraints.txt -e '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
