// Written by kernels/tools/fit.py.
// clang-format off
#ifndef LG_SCALAR_FITTED_H
#define LG_SCALAR_FITTED_H

#define LG_LN2_HIGH_f32 0x1.62e4p-1F
#define LG_LN2_LOW_f32 (0x1.7f7d1cp-20F)
#define LG_LN2_HIGH_f64 0x1.62e42fefcp-1
#define LG_LN2_LOW_f64 (-0x1.c610ca86c3899p-37)
#define LG_LOG10_2_HIGH_f32 0x1.3442p-2F
#define LG_LOG10_2_LOW_f32 (-0x1.95ec1p-19F)
#define LG_LOG10_2_HIGH_f64 0x1.3441350ap-2
#define LG_LOG10_2_LOW_f64 (-0x1.0c0219dc1da99p-39)
#define LG_LOG2_E_HIGH_f32 0x1.715476p+0F
#define LG_LOG2_E_LOW_f32 (0x1.4ae0cp-26F)
#define LG_LOG2_E_HIGH_f64 0x1.71547652b82fep+0
#define LG_LOG2_E_LOW_f64 (0x1.777d0ffda0d24p-56)
#define LG_LOG10_E_HIGH_f32 0x1.bcb7b2p-2F
#define LG_LOG10_E_LOW_f32 (-0x1.5b235ep-27F)
#define LG_LOG10_E_HIGH_f64 0x1.bcb7b1526e50ep-2
#define LG_LOG10_E_LOW_f64 (0x1.95355baaafad3p-57)
#define LG_HALF_PI_HIGH_f32 0x1.921fb6p+0F
#define LG_HALF_PI_LOW_f32 (-0x1.777a5cp-25F)
#define LG_HALF_PI_HIGH_f64 0x1.921fb54442d18p+0
#define LG_HALF_PI_LOW_f64 (0x1.1a62633145c07p-54)
#define LG_DIGAMMA_ROOT_HIGH_f32 0x1.762d86p+0F
#define LG_DIGAMMA_ROOT_LOW_f32 (0x1.ab5f2p-27F)
#define LG_DIGAMMA_ROOT_HIGH_f64 0x1.762d86356be3fp+0
#define LG_DIGAMMA_ROOT_LOW_f64 (0x1.b86a722197829p-54)

// 2 / pi in pieces of 28 bits, and all that is left from each piece on.
#define LG_QUARTERS_0 0x1.45f306cp-1
#define LG_QUARTERS_FROM_1 0x1.c9c882a53f84fp-29
#define LG_QUARTERS_1 0x1.c9c882ap-29
#define LG_QUARTERS_FROM_2 0x1.4fe13abe8fa9ap-59
#define LG_QUARTERS_2 0x1.4fe13a8p-59
#define LG_QUARTERS_FROM_3 0x1.f47d4d377036ep-86
#define LG_QUARTERS_3 0x1.f47d4dp-86
#define LG_QUARTERS_FROM_4 0x1.bb81b6c52b328p-113
#define LG_QUARTERS_4 0x1.bb81b6cp-113
#define LG_QUARTERS_FROM_5 0x1.4acc9e21c821p-143

// pi / 2 in pieces of 32 bits, and all that is left from each piece on.
#define LG_HALF_PI_0 0x1.921fb544p+0
#define LG_HALF_PI_FROM_1 0x1.0b4611a626331p-34
#define LG_HALF_PI_1 0x1.0b4611a4p-34
#define LG_HALF_PI_FROM_2 0x1.13198a2e03707p-65
#define LG_HALF_PI_2 0x1.13198a2ep-65
#define LG_HALF_PI_FROM_3 0x1.b839a252049c1p-104

// exp(x) = 1 + x + x^2 p(x)
LG_INLINE float lg_exp_fitf(float x) {
  float p = 0x1.6d112cp-10F;
  p = lg_fmaf(p, x, 0x1.120b9p-7F); p = lg_fmaf(p, x, 0x1.55551ap-5F);
  p = lg_fmaf(p, x, 0x1.5554dcp-3F); p = lg_fmaf(p, x, 0x1p-1F);
  return p;
}
LG_INLINE double lg_exp_fit(double x) {
  double p = 0x1.af38c67fbb53ep-26;
  p = lg_fma(p, x, 0x1.28919ccaf9211p-22); p = lg_fma(p, x, 0x1.71de0da24602dp-19);
  p = lg_fma(p, x, 0x1.a019b8f9792eep-16); p = lg_fma(p, x, 0x1.a01a01a7c73cp-13);
  p = lg_fma(p, x, 0x1.6c16c17890eb4p-10); p = lg_fma(p, x, 0x1.11111111109afp-7);
  p = lg_fma(p, x, 0x1.5555555553d56p-5); p = lg_fma(p, x, 0x1.5555555555556p-3);
  p = lg_fma(p, x, 0x1.0000000000001p-1);
  return p;
}

// 2 atanh(x) = 2 x + x^3 p(x^2)
LG_INLINE float lg_log_fitf(float x) {
  float p = 0x1.2ee65p-2F;
  p = lg_fmaf(p, x, 0x1.997c2ep-2F); p = lg_fmaf(p, x, 0x1.55555cp-1F);
  return p;
}
LG_INLINE double lg_log_fit(double x) {
  double p = 0x1.2b58f4c8d5f63p-3;
  p = lg_fma(p, x, 0x1.39fe52a20dc69p-3); p = lg_fma(p, x, 0x1.7462b5152e8a6p-3);
  p = lg_fma(p, x, 0x1.c71c62e40b94ep-3); p = lg_fma(p, x, 0x1.2492492df26cep-2);
  p = lg_fma(p, x, 0x1.99999999952d8p-2); p = lg_fma(p, x, 0x1.5555555555558p-1);
  return p;
}

// tanh(x) = x + x^3 p(x^2)
LG_INLINE float lg_tanh_fitf(float x) {
  float p = 0x1.224fcep-9F;
  p = lg_fmaf(p, x, -0x1.0f1266p-7F); p = lg_fmaf(p, x, 0x1.644a1ep-6F);
  p = lg_fmaf(p, x, -0x1.ba02aap-5F); p = lg_fmaf(p, x, 0x1.1110d8p-3F);
  p = lg_fmaf(p, x, -0x1.555556p-2F);
  return p;
}
LG_INLINE double lg_tanh_fit(double x) {
  double p = 0x1.9629540e865edp-18;
  p = lg_fma(p, x, -0x1.fbf2134f7c874p-16); p = lg_fma(p, x, 0x1.80b2261458718p-14);
  p = lg_fma(p, x, -0x1.f1559b9206bb1p-13); p = lg_fma(p, x, 0x1.3513c1ccb053ap-11);
  p = lg_fma(p, x, -0x1.7d9d74f72962dp-10); p = lg_fma(p, x, 0x1.d6d3796d1d5c2p-9);
  p = lg_fma(p, x, -0x1.226e33c3df3aap-7); p = lg_fma(p, x, 0x1.664f4879d648fp-6);
  p = lg_fma(p, x, -0x1.ba1ba1ba01f1p-5); p = lg_fma(p, x, 0x1.1111111111029p-3);
  p = lg_fma(p, x, -0x1.5555555555555p-2);
  return p;
}

// asin(x) = x + x^3 p(x^2)
LG_INLINE float lg_asin_fitf(float x) {
  float p = 0x1.37fe16p-5F;
  p = lg_fmaf(p, x, 0x1.b311d2p-6F); p = lg_fmaf(p, x, 0x1.70a6bcp-5F);
  p = lg_fmaf(p, x, 0x1.332732p-4F); p = lg_fmaf(p, x, 0x1.55555ep-3F);
  return p;
}
LG_INLINE double lg_asin_fit(double x) {
  double p = 0x1.d72b2bc8155fp-6;
  p = lg_fma(p, x, -0x1.e6aaa8a0a04c4p-7); p = lg_fma(p, x, 0x1.1d189408314f1p-6);
  p = lg_fma(p, x, 0x1.65a9c4dfcf8a6p-8); p = lg_fma(p, x, 0x1.52420b04b37c1p-7);
  p = lg_fma(p, x, 0x1.782651caa6547p-7); p = lg_fma(p, x, 0x1.c9cf07674736ap-7);
  p = lg_fma(p, x, 0x1.1c4d35cf95421p-6); p = lg_fma(p, x, 0x1.6e8bb1c8209a2p-6);
  p = lg_fma(p, x, 0x1.f1c71c1db0623p-6); p = lg_fma(p, x, 0x1.6db6db6e31f13p-5);
  p = lg_fma(p, x, 0x1.3333333332ecap-4); p = lg_fma(p, x, 0x1.5555555555556p-3);
  return p;
}

// atan(x) = x + x^3 p(x^2)
LG_INLINE float lg_atan_fitf(float x) {
  float p = -0x1.38de56p-9F;
  p = lg_fmaf(p, x, 0x1.ba9f66p-7F); p = lg_fmaf(p, x, -0x1.25dc12p-5F);
  p = lg_fmaf(p, x, 0x1.0001c6p-4F); p = lg_fmaf(p, x, -0x1.6295f8p-4F);
  p = lg_fmaf(p, x, 0x1.c3f168p-4F); p = lg_fmaf(p, x, -0x1.246cd2p-3F);
  p = lg_fmaf(p, x, 0x1.99983cp-3F); p = lg_fmaf(p, x, -0x1.555554p-2F);
  return p;
}
LG_INLINE double lg_atan_fit(double x) {
  double p = 0x1.2f07811f9f6dep-16;
  p = lg_fma(p, x, -0x1.a359b96a4eed4p-13); p = lg_fma(p, x, 0x1.1325b2f8964b4p-10);
  p = lg_fma(p, x, -0x1.ca3677db66669p-9); p = lg_fma(p, x, 0x1.123baedb61ab5p-7);
  p = lg_fma(p, x, -0x1.fd0e4de8fed84p-7); p = lg_fma(p, x, 0x1.843f4bca23362p-6);
  p = lg_fma(p, x, -0x1.00390504e9f2cp-5); p = lg_fma(p, x, 0x1.3328700bb8167p-5);
  p = lg_fma(p, x, -0x1.5d02278205cc6p-5); p = lg_fma(p, x, 0x1.841dcf603a209p-5);
  p = lg_fma(p, x, -0x1.aebbb1647a168p-5); p = lg_fma(p, x, 0x1.e1d0239d392a6p-5);
  p = lg_fma(p, x, -0x1.110fff599e4d2p-4); p = lg_fma(p, x, 0x1.3b1399d1dcdc7p-4);
  p = lg_fma(p, x, -0x1.745d15ee35819p-4); p = lg_fma(p, x, 0x1.c71c71bb00a6cp-4);
  p = lg_fma(p, x, -0x1.24924924753ecp-3); p = lg_fma(p, x, 0x1.999999999962p-3);
  p = lg_fma(p, x, -0x1.5555555555555p-2);
  return p;
}

// sin(x) = x + x^3 p(x^2)
LG_INLINE float lg_sin_fitf(float x) {
  float p = -0x1.9ac2cap-13F;
  p = lg_fmaf(p, x, 0x1.110c1cp-7F); p = lg_fmaf(p, x, -0x1.555552p-3F);
  return p;
}
LG_INLINE double lg_sin_fit(double x) {
  double p = 0x1.5e0711724951fp-33;
  p = lg_fma(p, x, -0x1.ae5fffc91a3e2p-26); p = lg_fma(p, x, 0x1.71de378bbd711p-19);
  p = lg_fma(p, x, -0x1.a01a019e7b518p-13); p = lg_fma(p, x, 0x1.1111111110b8fp-7);
  p = lg_fma(p, x, -0x1.5555555555555p-3);
  return p;
}

// cos(x) = 1 + x^2 p(x^2)
LG_INLINE float lg_cos_fitf(float x) {
  float p = 0x1.9a67dp-16F;
  p = lg_fmaf(p, x, -0x1.6c0df2p-10F); p = lg_fmaf(p, x, 0x1.55554cp-5F);
  p = lg_fmaf(p, x, -0x1p-1F);
  return p;
}
LG_INLINE double lg_cos_fit(double x) {
  double p = -0x1.8ff51fb0679f6p-37;
  p = lg_fma(p, x, 0x1.1eea7724feaf4p-29); p = lg_fma(p, x, -0x1.27e4f8da8357ap-22);
  p = lg_fma(p, x, 0x1.a01a019dd582p-16); p = lg_fma(p, x, -0x1.6c16c16c15d19p-10);
  p = lg_fma(p, x, 0x1.5555555555551p-5); p = lg_fma(p, x, -0x1p-1);
  return p;
}

// erf(x) = x + x p(x^2)
LG_INLINE float lg_erf_fitf(float x) {
  float p = 0x1.4a569p-14F;
  p = lg_fmaf(p, x, -0x1.a45088p-11F); p = lg_fmaf(p, x, 0x1.54127p-8F);
  p = lg_fmaf(p, x, -0x1.b7fabap-6F); p = lg_fmaf(p, x, 0x1.ce2d1p-4F);
  p = lg_fmaf(p, x, -0x1.81273ep-2F); p = lg_fmaf(p, x, 0x1.06eba8p-3F);
  return p;
}
LG_INLINE double lg_erf_fit(double x) {
  double p = -0x1.ac9585a44fe29p-31;
  p = lg_fma(p, x, 0x1.d76af6ca49787p-27); p = lg_fma(p, x, -0x1.5c131500d3f88p-23);
  p = lg_fma(p, x, 0x1.b981d78881a5dp-20); p = lg_fma(p, x, -0x1.f4ca838adb73bp-17);
  p = lg_fma(p, x, 0x1.f9a2be4f731a1p-14); p = lg_fma(p, x, -0x1.c02db0665e53dp-11);
  p = lg_fma(p, x, 0x1.565bccfa44156p-8); p = lg_fma(p, x, -0x1.b82ce31203772p-6);
  p = lg_fma(p, x, 0x1.ce2f21a040f66p-4); p = lg_fma(p, x, -0x1.812746b0379c1p-2);
  p = lg_fma(p, x, 0x1.06eba8214db68p-3);
  return p;
}

// erfcx(x) = p((x - 3) / (x + 3)) / (x + 3)
LG_INLINE float lg_erfcx_fitf(float x) {
  float p = 0x1.274d12p-14F;
  p = lg_fmaf(p, x, -0x1.ba09b6p-13F); p = lg_fmaf(p, x, -0x1.0da602p-11F);
  p = lg_fmaf(p, x, 0x1.85ae6cp-9F); p = lg_fmaf(p, x, -0x1.4191aep-10F);
  p = lg_fmaf(p, x, -0x1.b71d8p-6F); p = lg_fmaf(p, x, 0x1.e9989p-4F);
  p = lg_fmaf(p, x, -0x1.3dec5p-2F); p = lg_fmaf(p, x, 0x1.2e3266p-1F);
  p = lg_fmaf(p, x, -0x1.c44c4p-1F); p = lg_fmaf(p, x, 0x1.12f21ep+0F);
  return p;
}
LG_INLINE double lg_erfcx_fit(double x) {
  double p = 0x1.d06cf5523d308p-31;
  p = lg_fma(p, x, 0x1.88a073d5000a9p-37); p = lg_fma(p, x, -0x1.31624f78851efp-27);
  p = lg_fma(p, x, -0x1.ed97c92d91598p-29); p = lg_fma(p, x, 0x1.bbd3754ba41b8p-25);
  p = lg_fma(p, x, 0x1.ad9c31a5ddf75p-25); p = lg_fma(p, x, -0x1.f7af6976b69cap-23);
  p = lg_fma(p, x, -0x1.ba1fa92834ac5p-22); p = lg_fma(p, x, 0x1.0c48da1ca2eap-20);
  p = lg_fma(p, x, 0x1.737d4501f5511p-19); p = lg_fma(p, x, -0x1.3eb9eaa8a3037p-18);
  p = lg_fma(p, x, -0x1.251ff9ae3a20cp-16); p = lg_fma(p, x, 0x1.fdff3bf14291cp-16);
  p = lg_fma(p, x, 0x1.c32595a409995p-14); p = lg_fma(p, x, -0x1.2238fce686472p-12);
  p = lg_fma(p, x, -0x1.1f78e3642eb26p-11); p = lg_fma(p, x, 0x1.8dae3a236aa6ap-9);
  p = lg_fma(p, x, -0x1.3dd3e6f441f08p-10); p = lg_fma(p, x, -0x1.b78993d6ac3f1p-6);
  p = lg_fma(p, x, 0x1.e995f11b11126p-4); p = lg_fma(p, x, -0x1.3deb21415dcc9p-2);
  p = lg_fma(p, x, 0x1.2e326945de2f6p-1); p = lg_fma(p, x, -0x1.c44c471baa376p-1);
  p = lg_fma(p, x, 0x1.12f21ddd9f5e1p+0);
  return p;
}

// erfinv(x) = x p(w - 3), where w = -log(1 - x^2)
LG_INLINE float lg_erfinv_middle_fitf(float x) {
  float p = 0x1.8531fap-31F;
  p = lg_fmaf(p, x, -0x1.759ab6p-28F); p = lg_fmaf(p, x, -0x1.5a6f0ap-26F);
  p = lg_fmaf(p, x, 0x1.e0b42cp-22F); p = lg_fmaf(p, x, -0x1.d8e4eap-20F);
  p = lg_fmaf(p, x, -0x1.aa46bep-17F); p = lg_fmaf(p, x, 0x1.991e72p-13F);
  p = lg_fmaf(p, x, -0x1.b6697p-11F); p = lg_fmaf(p, x, -0x1.780e1ap-8F);
  p = lg_fmaf(p, x, 0x1.eedbeep-3F); p = lg_fmaf(p, x, 0x1.9fa072p+0F);
  return p;
}
LG_INLINE double lg_erfinv_middle_fit(double x) {
  double p = 0x1.8531f90121ff6p-31;
  p = lg_fma(p, x, -0x1.759ab60835c7bp-28); p = lg_fma(p, x, -0x1.5a6f098202b2p-26);
  p = lg_fma(p, x, 0x1.e0b42b6bb047dp-22); p = lg_fma(p, x, -0x1.d8e4eaa732a93p-20);
  p = lg_fma(p, x, -0x1.aa46beef10df7p-17); p = lg_fma(p, x, 0x1.991e72d37b3fbp-13);
  p = lg_fma(p, x, -0x1.b6696f8382427p-11); p = lg_fma(p, x, -0x1.780e191740e18p-8);
  p = lg_fma(p, x, 0x1.eedbed479b078p-3); p = lg_fma(p, x, 0x1.9fa072ed72dbbp+0);
  return p;
}

// erfinv(x) = x sqrt(w) p(1 / sqrt(w) - 0.25)
LG_INLINE float lg_erfinv_tail_fitf(float x) {
  float p = -0x1.7e28fp+15F;
  p = lg_fmaf(p, x, 0x1.8fd9fep+14F); p = lg_fmaf(p, x, 0x1.20d45cp+15F);
  p = lg_fmaf(p, x, 0x1.cc3604p+11F); p = lg_fmaf(p, x, -0x1.7e08e6p+11F);
  p = lg_fmaf(p, x, -0x1.5964d4p+9F); p = lg_fmaf(p, x, 0x1.14d746p+6F);
  p = lg_fmaf(p, x, 0x1.14a08p+5F); p = lg_fmaf(p, x, 0x1.77b3dcp+2F);
  p = lg_fmaf(p, x, -0x1.1c6f74p-1F); p = lg_fmaf(p, x, 0x1.21a16p-1F);
  p = lg_fmaf(p, x, 0x1.4a201ep-4F); p = lg_fmaf(p, x, -0x1.95e364p-3F);
  p = lg_fmaf(p, x, 0x1.eb7e0ap-1F);
  return p;
}
LG_INLINE double lg_erfinv_tail_fit(double x) {
  double p = -0x1.7e28f07be9932p+15;
  p = lg_fma(p, x, 0x1.8fd9fe173ef9ap+14); p = lg_fma(p, x, 0x1.20d45c70b8762p+15);
  p = lg_fma(p, x, 0x1.cc36045ba3984p+11); p = lg_fma(p, x, -0x1.7e08e530848bfp+11);
  p = lg_fma(p, x, -0x1.5964d40ac58dp+9); p = lg_fma(p, x, 0x1.14d7462dfc33ep+6);
  p = lg_fma(p, x, 0x1.14a080c14befap+5); p = lg_fma(p, x, 0x1.77b3dbc5feefdp+2);
  p = lg_fma(p, x, -0x1.1c6f736dcec0ep-1); p = lg_fma(p, x, 0x1.21a16070cce72p-1);
  p = lg_fma(p, x, 0x1.4a201ed9e6d89p-4); p = lg_fma(p, x, -0x1.95e3638c3e9cfp-3);
  p = lg_fma(p, x, 0x1.eb7e097a8c5a4p-1);
  return p;
}

// digamma(root + x) = x p(x)
LG_INLINE double lg_digamma_fit(double x) {
  double p = -0x1.d14e27e7c89eep-10;
  p = lg_fma(p, x, 0x1.5415535d26b23p-9); p = lg_fma(p, x, -0x1.b6fd443ad9132p-9);
  p = lg_fma(p, x, 0x1.40e9054a67a36p-8); p = lg_fma(p, x, -0x1.d83a7d97b2b18p-8);
  p = lg_fma(p, x, 0x1.596348a0e9292p-7); p = lg_fma(p, x, -0x1.f9700ae447eeap-7);
  p = lg_fma(p, x, 0x1.723d351e442e7p-6); p = lg_fma(p, x, -0x1.0fa7ec7ddad99p-5);
  p = lg_fma(p, x, 0x1.8fce031a4bcfbp-5); p = lg_fma(p, x, -0x1.27baba25d5667p-4);
  p = lg_fma(p, x, 0x1.b9a5b636a6ec4p-4); p = lg_fma(p, x, -0x1.4fc1317257f5cp-3);
  p = lg_fma(p, x, 0x1.08b4294d504bfp-2); p = lg_fma(p, x, -0x1.c563b54aa1a35p-2);
  p = lg_fma(p, x, 0x1.ef72bc8ee38acp-1);
  return p;
}

#endif
