// Complex numbers and Fourier transforms, for the Lua package, under the conventions of binding.h.
#pragma once

#include "luagrad.h"

lg_operand *lg_complex_number(double real, double imag);
lg_tensor *lg_complex(lg_operand *real, lg_operand *imag);
// Views, with the two parts along a last dimension. The second copies if the strides force it.
lg_tensor *lg_view_as_real(lg_tensor *z);
lg_tensor *lg_view_as_complex(lg_tensor *x);
// These two are views. The first, like lg_conj, gives a real tensor back.
lg_tensor *lg_real(lg_tensor *z);
lg_tensor *lg_imag(lg_tensor *z);
lg_tensor *lg_conj(lg_tensor *z);
// `scale` times a Fourier transform of `length` points, along the last dimension, which is first
// cut or padded with zeros.
lg_tensor *lg_fft(lg_tensor *x, int64_t length, bool inverse, double scale);
lg_tensor *lg_rfft(lg_tensor *x, int64_t length, double scale);
lg_tensor *lg_irfft(lg_tensor *x, int64_t length, double scale);
