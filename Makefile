PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

# Nothing that make starts may reach AWS or report home.
export AWS_EC2_METADATA_DISABLED := true
export CDK_DISABLE_CLI_TELEMETRY := true
# The tests start many processes, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: docs test-unit mutation soak fuzz benchmark-speed benchmark-capacity demo test test-clients test-console check setup cdk synth deploy-moto

demo: setup ## Run example traffic through a local gateway
	$(BIN)/cachegate demo

test: cdk ## Run the tests. The third worker uses the time that the others spend waiting
	$(BIN)/pytest -n 3 --dist loadgroup

test-unit: setup ## Run the unit tests, in a few seconds
	$(BIN)/pytest tests/planning/unit

mutation: .venv-mutation/.synced ## Count the mutants of the planner that the unit tests kill
	.venv-mutation/bin/python -m benchmarks.mutation

test-clients: .venv-clients/.synced $(patsubst %/package.json,%/node_modules/.installed,$(wildcard tests/clients/*/package.json)) ## Run the real clients against a local server
	.venv-clients/bin/pytest tests/clients

test-console: .venv-console/.synced ## Go through the web console in Chromium, which must be installed
	.venv-console/bin/pytest tests/admin/console

check: setup ## Lint, check types and check the import rules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup ## Rewrite the manual's generated tables
	$(BIN)/python -m docs.generate

synth: cdk ## Write every environment's templates to cdk.out, with no AWS account
	$(BIN)/python -m infra.offline synth

deploy-moto: cdk ## Rehearse a deployment of dev against moto, on loopback
	$(BIN)/python -m infra.offline deploy

benchmark-speed: setup .venv-litellm/.installed ## Measure latency, start-up and memory beside LiteLLM, on loopback
	$(BIN)/python -m benchmarks.speed

benchmark-capacity: setup ## Count what a call asks of DynamoDB
	$(BIN)/python -m benchmarks.capacity

soak: setup ## Send calls through injected faults, then time outages and refusals, on loopback
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.delays

fuzz: .venv-fuzz/.synced ## Fuzz the parsers and the management API, for a few minutes each
	.venv-fuzz/bin/python -m benchmarks.fuzz.streams
	.venv-fuzz/bin/python -m benchmarks.fuzz.bodies
	.venv-fuzz/bin/python -m benchmarks.fuzz.api

cdk: setup node_modules/.installed ## Install what `npx cdk` needs

setup: .venv/.synced

node_modules/.installed: package-lock.json
	npm ci --no-audit --no-fund
	touch $@

tests/clients/%/node_modules/.installed: tests/clients/%/package-lock.json
	cd tests/clients/$* && npm ci --no-audit --no-fund
	touch $@

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv==0.13.15

.venv/.synced: pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked --python .tools/bin/python
	touch $@

.venv-clients/.synced .venv-console/.synced .venv-fuzz/.synced .venv-mutation/.synced: .venv-%/.synced: pyproject.toml uv.lock | $(UV)
	UV_PROJECT_ENVIRONMENT=$(@D) $(UV) sync --locked --python .tools/bin/python --no-default-groups --group $*
	touch $@

.venv-litellm/.installed: benchmarks/speed/requirements.txt | $(UV)
	$(UV) venv --allow-existing --python .tools/bin/python $(@D)
	$(UV) pip sync --python $(@D) --compile-bytecode $<
	touch $@
