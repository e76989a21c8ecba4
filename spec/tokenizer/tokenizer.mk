# Unlike the library's own package, libutf8proc-dev has the same name in every release.
test_PACKAGES += libonig5 libutf8proc-dev
