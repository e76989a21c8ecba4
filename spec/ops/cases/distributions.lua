-- One distribution of each make. spec/distributions checks the formulas and draws of them all.
local POSITIVE, CHANCE = { 3, low = 0.5, high = 3 }, { 2, 3, low = 0.2, high = 0.8 }
local FIXED = { sizes = "a distribution needs a class" }

local function D(text) return (text:gsub("D%.", "lg.distributions.")) end

-- stylua: ignore
return {
  { D"D.Gamma(a, 2):log_prob(b)", POSITIVE, CHANCE, like = "a * math.log(2) + (a - 1) * b:log() - 2 * b - a:lgamma()" },
  { D"D.kl_divergence(D.Normal(a, b), D.Normal(0, 1))", { 2, 3 }, POSITIVE, like = "(a * a + b * b - 1) / 2 - b:log()" },
  { D"D.Categorical({ logits = a }):log_prob(b)", { 2, 3 }, { 4, 2, positions = 3 }, skip = FIXED,
    like = "a:log_softmax():t():gather(1, b)" },
  { D"D.MultivariateNormal(a, b:diag()):log_prob(c)", { 3 }, POSITIVE, { 2, 3 }, skip = FIXED,
    like = D"D.Normal(a, b:sqrt()):log_prob(c):sum(-1)" },
  -- Each mean is a million times `a`, and a thousand times the spread.
  { D"lg.cat({ D.Gamma(a * 1e6, 1):sample(), D.Poisson(a * 1e6):sample(), D.Binomial(a * 2e6, 0.5):sample() }) / 1e6",
    { values = { 2 }, dtype = "int64" }, want = { 2, 2, 2 }, tolerance = 0.01, random = true,
    skip = { vmap = "each row draws its own numbers" } },
}
