# The targets install, uninstall and dist.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include

INSTALLER = $(foreach name,BUILD VERSION ABI_VERSION DESTDIR PREFIX BINDIR LIBDIR INCLUDEDIR,\
	$(name)='$(subst ','\'',$($(name)))') lib/package/install

# A second make does the building, because `deps` may install MPI after this one has looked for it.
install: | $(filter deps all,$(MAKECMDGOALS))
	$(Q)$(MAKE) $(ALL_CORES) all
	@$(INSTALLER)

uninstall:
	@$(INSTALLER) --remove

dist:
	@mkdir -p $(BUILD)
	@git ls-files --error-unmatch Makefile >/dev/null 2>&1 || \
		{ echo "make dist needs a git checkout" >&2; exit 1; }
	@git diff --quiet HEAD || echo "The archive holds the last commit, without your changes." >&2
	git archive --prefix chorale-$(VERSION)/ -o $(BUILD)/chorale-$(VERSION).tar.gz HEAD

.PHONY: install uninstall dist
