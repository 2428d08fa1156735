# The front door; CMakeLists.txt describes the build.
BUILD ?= build
JOBS ?= $(shell nproc)

.PHONY: all clean

all:
	cmake -S . -B $(BUILD)
	cmake --build $(BUILD) --parallel $(JOBS)

clean:
	rm -rf $(BUILD)
