PYTHON ?= python3
BIN := .venv/bin
export UV_COMPILE_BYTECODE = 1

.PHONY: install demo test test-peers lint bench learn

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --editable ".[formats,ray,sim]" --group dev
	$(BIN)/python -m compileall -q src
	touch $@

demo: install
	$(BIN)/handloom demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Each peer pins its own PyTorch or NumPy, so each gets an environment of its own. 0.3.3 cannot call PyAV 19.
.peers/lerobot-0.3.3: PACKAGES = lerobot==0.3.3 "av<19"
.peers/lerobot-0.6.1: PACKAGES = "lerobot[training]==0.6.1"
.peers/mediapipe: PACKAGES = mediapipe==0.10.21
.peers/lerobot-doctor: PACKAGES = lerobot-doctor==0.2.0
.peers/data-juicer: PACKAGES = py-data-juicer==1.6.1 "scenedetect[opencv-headless]<0.7" av torch ray "jsonargparse<4.46"
.peers/openpi-client: PACKAGES = openpi-client==0.1.2 typing-extensions
.peers/%: | install
	$(BIN)/uv venv --quiet --clear --relocatable --python "$$($(BIN)/python tests/peers/find_python.py 3.12)" $@.new
	$(BIN)/uv pip install --quiet --python $@.new $(PACKAGES)
	mv $@.new $@

test-peers: install .peers/lerobot-0.3.3 .peers/lerobot-0.6.1 .peers/openpi-client
	$(BIN)/uv pip install --quiet --python .venv --editable ".[research]" "transformers[serving]"
	$(BIN)/pytest -m peers

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install .peers/mediapipe .peers/lerobot-0.6.1 .peers/lerobot-doctor .peers/data-juicer
	$(BIN)/python -m bench $(ONLY)

learn: install
	$(BIN)/python -m bench.learn $(ONLY)
