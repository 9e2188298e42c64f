# Builds and installs libratezone, its header and its pkg-config file.
#   make -C ffi && sudo make -C ffi install [PREFIX=/usr] [DESTDIR=staging]

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
CARGO ?= cargo
CARGO_TARGET_DIR ?= ../target
BUILD ?= $(CARGO_TARGET_DIR)/release

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../Cargo.toml)
SONAME := $(shell sed -n 's/^const SONAME.*"\(.*\)";/\1/p' build.rs)
FILE := libratezone.so.$(VERSION)
LIB := $(DESTDIR)$(LIBDIR)

.PHONY: all install uninstall

all:
	$(CARGO) build --release --locked -p ratezone-ffi

# It builds nothing, so that root needs no Rust and leaves no file in the checkout.
install:
	@test -f "$(BUILD)/libratezone.so" || \
		{ echo "$(BUILD)/libratezone.so is missing; run 'make -C ffi' first" >&2; exit 1; }
	install -d "$(LIB)/pkgconfig" "$(DESTDIR)$(INCLUDEDIR)"
	install -m 644 ../include/ratezone.h "$(DESTDIR)$(INCLUDEDIR)"
	install -m 644 "$(BUILD)/libratezone.a" "$(LIB)"
	install -m 755 "$(BUILD)/libratezone.so" "$(LIB)/$(FILE)"
	ln -sf $(FILE) "$(LIB)/$(SONAME)"
	ln -sf $(SONAME) "$(LIB)/libratezone.so"
	sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@VERSION@|$(VERSION)|' \
		-e 's|@LIBDIR@|$(LIBDIR:$(PREFIX)/%=$${prefix}/%)|' \
		-e 's|@INCLUDEDIR@|$(INCLUDEDIR:$(PREFIX)/%=$${prefix}/%)|' \
		ratezone.pc.in > "$(LIB)/pkgconfig/ratezone.pc"
	chmod 644 "$(LIB)/pkgconfig/ratezone.pc"

uninstall:
	rm -f "$(DESTDIR)$(INCLUDEDIR)/ratezone.h" "$(LIB)/pkgconfig/ratezone.pc" \
		"$(LIB)/libratezone.a" "$(LIB)/libratezone.so" "$(LIB)/$(SONAME)" "$(LIB)/$(FILE)"
