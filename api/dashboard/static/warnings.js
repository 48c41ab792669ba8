// Rules of thumb over a run's curves. Each returns a warning, or nothing.
import { deviation, mean, number, percent } from "./format.js";

const values = (points = []) => points.map((p) => p.value).filter((x) => x != null);

// trend compares a curve's first quarter with its last. Noise is two standard errors of that change.
function trend(points, least) {
  const all = values(points), n = Math.floor(all.length / 4);
  if (all.length < least) return null;
  const early = all.slice(0, n), late = all.slice(-n);
  return { early: mean(early), late: mean(late), change: mean(late) - mean(early), noise: (2 * Math.hypot(deviation(early), deviation(late))) / Math.sqrt(n) };
}

const recent = (points) => mean(values(points).slice(-5));

function flatReward(curves) {
  const reward = trend(curves["train/reward"], 20);
  if (!reward || reward.change > reward.noise + 1e-9) return null;
  const equal = recent(curves["train/zero_variance"]);
  return {
    title: reward.change < -reward.noise - 1e-9 ? "Reward is falling" : "Reward is flat",
    text: `It went from ${number(reward.early)} to ${number(reward.late)}. ` + (equal > 0.8
      ? `In ${percent(equal)} of groups every rollout scores the same, so the task is too easy or too hard.`
      : "Read some groups to see whether the better rollouts score higher, then try another learning rate."),
  };
}

function collapsingEntropy(curves) {
  const entropy = trend(curves["train/entropy"], 12);
  if (!entropy || entropy.late >= entropy.early / 5 || !(recent(curves["train/solve_rate"]) < 0.9)) return null; // SFT has no solve rate
  return {
    title: "Entropy is collapsing",
    text: `It fell from ${number(entropy.early)} to ${number(entropy.late)} before the task was solved. Lower learning_rate, or set kl_coef.`,
  };
}

function runawayLength(curves) {
  const length = trend(curves["train/response_length"], 12);
  if (!length || length.late <= 2 * length.early || length.change <= Math.max(length.noise, 16)) return null;
  return {
    title: "Responses are growing fast",
    text: `They went from ${number(length.early)} to ${number(length.late)} tokens. Check that no reward pays for length alone.`,
  };
}

function overfitting(curves) {
  const [name, sign] = curves["train/reward"] ? ["reward", 1] : ["loss", -1];
  const train = trend(curves[`train/${name}`], 8), evals = values(curves[`eval/${name}`]).map((x) => sign * x);
  if (!train || sign * train.change <= train.noise || evals.length < 3) return null;
  const best = Math.max(...evals);
  if (evals.slice(-2).some((x) => best - x <= 0.1 * Math.abs(best))) return null;
  return {
    title: "Eval is getting worse while train improves",
    text: `Eval ${name} is ${number(sign * evals.at(-1))}, and was ${number(sign * best)} at its best. Use the best checkpoint, or train on more data.`,
  };
}

function manyFailures(curves) {
  const failed = recent(curves["train/failed"]);
  return failed > 0.1 && { title: "Many rollouts fail", text: `${percent(failed)} of recent rollouts got no reward. Each holds its error, and the log has the first.` };
}

export const warnings = (curves) => [flatReward, collapsingEntropy, runawayLength, overfitting, manyFailures].map((rule) => rule(curves)).filter(Boolean);
