// The anomaly detector. A block runs one stream through all its steps, and can resume after them.
#include "anomaly/likelihood.cuh"
#include "anomaly/memory.cuh"
#include "anomaly/pooler.cuh"

namespace htm {

// Either of these is an evidence of 1: an alarm, with a score of one half.
constexpr f64 ALARM_DEVIATIONS = 5;
constexpr f64 ALARM_NOVELTY = 0.2;
constexpr f64 MOST_EVIDENCE_IN_GAP = 0.75;

constexpr int OUTPUTS = 4;  // score, raw, likelihood, novelty

// The state that lane 0 keeps up to date.
struct Progress {
  i64 learned;   // steps, which are also the clock of everything that ages
  i64 gap_left;  // steps before the next alarm may come
  Scale scale;
  Likelihood likelihood;
  f64 outputs[OUTPUTS];
};

// All that a stream has learned. features/anomaly/layout.py mirrors it.
struct Model {
  Pooler pooler;
  Segments segments;
  u32 active_at[COLUMNS];
  u16 history[HISTORY];
  Progress progress;
  Activity last;
};

struct Rows {
  i64 count;
  i64 seen_until;                    // rows up to this time are passed over
  i64 ts, values, outputs[OUTPUTS];  // where the first row lies in each array
};

static_assert(sizeof(Model) == MODEL_BYTES && sizeof(Index) == INDEX_BYTES);

// The steps since each active column was last active, up to `horizon`, added into `total`.
FB_FN void add_ages(u32& total, Model& model, const u16* columns, u32 now, u32 horizon, bool learns,
                    Team team) {
  for (int rank = team.lane; rank < ACTIVE; rank += team.lanes) {
    u32& active_at = model.active_at[columns[rank]];
    fb::atomic_add(&total, active_at ? fb::min(now - active_at, horizon) : horizon);
    if (learns) active_at = now;
  }
}

}  // namespace htm

struct DetectArgs {
  htm::Model* models;
  htm::Index* indexes;
  htm::Hits* hits;  // unused if they fit in shared memory
  const htm::Rows* rows;
  const htm::Rules* rules;
  const i64* ts;  // or null
  const f64* values;
  const u8* resets;  // beside `values`, or null
  f64* outputs;
  f64 resolution;
  i64 period, warmup, alarm_gap, heeds_memory, heeds_novelty, range_rule, learns;
  u64 seed;
};

namespace htm {

FB_FN void conclude(Progress& progress, u16* history, f64 value, u32 bursts, f64 novelty,
                    const DetectArgs& args) {
  Likelihood& likelihood = progress.likelihood;
  likelihood.observe(bursts);
  f64 score = 0, log_likelihood = 0;
  if (progress.learned >= args.warmup) {
    if ((progress.learned - args.warmup) % REFIT_EVERY == 0) likelihood.fit();
    const f64 deviations = likelihood.deviations();
    const f64 of_memory = args.heeds_memory ? deviations / ALARM_DEVIATIONS : 0;
    f64 evidence = fb::max(of_memory, args.heeds_novelty ? novelty / ALARM_NOVELTY : 0);
    // One break keeps the mean of the recent raw scores high for many steps, and is one alarm.
    if (progress.gap_left > 0) {
      --progress.gap_left;
      evidence = fb::min(evidence, MOST_EVIDENCE_IN_GAP);
    } else if (evidence >= 1) {
      progress.gap_left = args.alarm_gap - 1;
    }
    const bool outside = args.range_rule && progress.scale.is_outside(value);
    score = outside ? 1 : evidence * evidence / (evidence * evidence + 1);
    log_likelihood = on_log_scale(normal_tail(deviations));
  }
  progress.outputs[0] = score;
  progress.outputs[1] = f64(bursts) / ACTIVE;
  progress.outputs[2] = log_likelihood;
  progress.outputs[3] = novelty;
  if (!args.learns) return;
  likelihood.record(history);
  if (progress.learned++ == 0) progress.scale.start(value);
  progress.scale.widen(value);
}

}  // namespace htm

FB_BLOCK_KERNEL(detect, DetectArgs, LANES, 2) {
  using namespace htm;
  FB_SHARED Progress progress;
  FB_SHARED Input input;
  FB_SHARED PoolerWork pooling;
  FB_SHARED MemoryWork work;
  FB_SHARED u32 ages;
  const Rows& rows = args.rows[block];
  if (rows.count == 0) return;
  const Team team{lane, lanes};
  Model& model = args.models[block];
  Hits& hits = SHARED_HITS ? *reinterpret_cast<Hits*>(scratch) : args.hits[block];
  const bool learns = args.learns;
  Index& index = args.indexes[block];
  const Memory memory{model.segments, index, hits, work, *args.rules, args.seed, learns, team};

  if (lane == 0) progress = model.progress;
  memory.resume(model.last);
  if (progress.learned == 0) seed_pooler(model.pooler, args.seed, team);
  for (i64 row = 0; row < rows.count; ++row) {
    const f64 value = args.values[rows.values + row];
    if (args.resets && args.resets[rows.values + row]) memory.reset();
    const i64 ts = args.ts ? args.ts[rows.ts + row] : 0;
    if (fb::isfinite(value) && ts > rows.seen_until) {
      const u32 now = progress.learned + 1, horizon = fb::min<i64>(progress.learned + 1, HISTORY);
      const bool scaled = progress.learned || args.resolution;
      const u64 bucket = scaled ? progress.scale.bucket(value, args.resolution) : 0;
      if (lane == 0) ages = 0;
      encode(input, bucket, ts, args.period, args.seed, team);
      measure_overlaps(model.pooler, input, pooling, team);
      inhibit(pooling, work.columns, team);
      if (learns) adapt_pooler(model.pooler, input, work.columns, team);
      add_ages(ages, model, work.columns, now, horizon, learns, team);
      memory.step(now);
      if (lane == 0) {
        conclude(progress, model.history, value, work.bursts, f64(ages) / (horizon * ACTIVE), args);
      }
      fb::sync();
    }
    for (int output = lane; output < OUTPUTS; output += lanes) {
      args.outputs[rows.outputs[output] + row] = progress.outputs[output];
    }
  }
  memory.suspend(model.last);
  if (lane == 0) model.progress = progress;
}
