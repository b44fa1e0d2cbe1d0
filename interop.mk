# Included by the Makefile. The tests run in its environment, and start programs in these others.
OTHERS := readers trainer bare frameworks

.PHONY: test-interop

test-interop: $(VENV)/.installed-dev $(TRL_TEMPLATES) $(OTHERS:%=$(VENV)-%/.installed-other)
	$(VENV)-trainer/bin/pip install --quiet --no-deps .
	$(VENV)-bare/bin/pip install --quiet --no-deps .
	$(VENV)-frameworks/bin/pip install --quiet --no-deps .
	INTEROP_VENVS=$(abspath $(VENV)) $(BIN)/pytest -m interop pretok_assets_tests/interop $(ARGS)

$(VENV)-%/.installed-other: pretok_assets_tests/interop/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
