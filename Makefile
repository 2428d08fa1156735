# Each goal first finds or installs the tools that it needs; CMakeLists.txt describes the build.
#
#   make            the command and the libraries, in build/
#   make demo       the gradient of an example kernel, beside finite differences
#   make test       every test
#   make lint       every linter
#   make install    into PREFIX

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=

export JOBS
export CMAKE_BUILD_PARALLEL_LEVEL = $(JOBS)
SHELL = bash
MAKEFLAGS += --no-print-directory
TOOLS = . .deps/env &&

.PHONY: all configure demo test lint install clean
.NOTPARALLEL:

all: configure
	@$(TOOLS) cmake --build $(BUILD)

configure:
	@scripts/setup build $(filter test lint,$(MAKECMDGOALS))
	@$(TOOLS) cmake -S . -B $(BUILD) -DKERNGRAD_LLVM_CONFIG="$$KERNGRAD_LLVM_CONFIG" $(CMAKE_FLAGS)

demo: all
	@$(TOOLS) cmake --build $(BUILD) --target demo
	@$(TOOLS) $(BUILD)/demo examples/softmax.cu

test: all
	@$(TOOLS) scripts/test $(BUILD)

lint: configure
	@$(TOOLS) scripts/lint $(BUILD)

install: all
	@$(TOOLS) cmake --install $(BUILD) --prefix $(PREFIX)

clean:
	rm -rf $(BUILD)
