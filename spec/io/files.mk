test_PACKAGES += libjansson4 libzip-dev libpng-dev libturbojpeg0
