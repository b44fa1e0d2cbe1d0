# Included by the Makefile. The tests run in its environment, and the readers in this one.
INTEROP_VENV ?= .venv-interop

.PHONY: test-interop

test-interop: $(VENV)/.installed-dev $(INTEROP_VENV)/.installed-readers
	INTEROP_PYTHON=$(abspath $(INTEROP_VENV))/bin/python \
		$(BIN)/pytest -m interop pretok_assets_tests/interop

$(INTEROP_VENV)/.installed-readers: pretok_assets_tests/interop/requirements.txt
	$(PYTHON) -m venv $(INTEROP_VENV)
	$(INTEROP_VENV)/bin/pip install --quiet --requirement $<
	touch $@
