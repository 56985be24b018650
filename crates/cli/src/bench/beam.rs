//! The `beam` workload: a policy samples steps of a fixed length, and a second model rates each.

use branchwise_lm::{Model, Sampling, Token};
use branchwise_search::{Action, Context, HookError, Problem, Settings, Step, search};

use super::work::{Scale, Text, Work, timed};

const PROMPT_TOKENS: usize = 128;

pub(super) fn searches<'a>(
    policy: &'a Model,
    judge: &'a Model,
    text: Text,
    scale: Scale,
) -> (Work<'a>, Option<String>) {
    let (problems, width, levels, step_tokens) = if scale == Scale::Full { (16, 4, 5, 32) } else { (2, 2, 3, 8) };
    let mut settings = Settings::named("beam").expect("it is built in");
    settings.width = width;
    settings.depth = Some(levels);
    let steps = width * settings.samples;
    let size = format!("{problems} searches of {levels} levels, each with {steps} steps of {step_tokens} tokens");
    let work = timed((0..problems).map(move |problem| {
        let settings = settings.clone();
        let prompt = text.of(problem, PROMPT_TOKENS);
        let steps = JudgedSteps { policy, judge, prompt, step_tokens, good: text.of(1, 1) };
        async move { search(&steps, &settings, problem as u64).await }
    }));
    (work, Some(size))
}

struct JudgedSteps<'a> {
    policy: &'a Model,
    judge: &'a Model,
    prompt: Vec<Token>,
    step_tokens: usize,
    /// The label whose log-probability is the judge's verdict.
    good: Vec<Token>,
}

impl Problem for JudgedSteps<'_> {
    type State = Vec<Token>;
    type Action = Vec<Token>;
    type Key = ();

    async fn initial(&self) -> Result<Vec<Token>, HookError> {
        Ok(self.prompt.clone())
    }

    async fn actions(&self, so_far: &Vec<Token>, context: Context) -> Result<Vec<Action<Vec<Token>>>, HookError> {
        let mut sampling = Sampling::default();
        sampling.n = context.samples;
        sampling.temperature = context.temperature;
        sampling.seed = Some(context.seed);
        sampling.max_tokens = self.step_tokens;
        sampling.ignore_eos = true;
        let steps = self.policy.generate(so_far.clone(), &sampling).await?;
        Ok(steps.into_iter().map(|step| Action::new(step.token_ids, step.logprob)).collect())
    }

    async fn step(&self, so_far: &Vec<Token>, step: &Vec<Token>, _: Context) -> Result<Step<Vec<Token>>, HookError> {
        let next = [&so_far[..], step].concat();
        let verdict = self.judge.score(next.clone(), [self.good.clone()]).await?;
        Ok(Step::new(next).reward("judge", verdict[0].logprob))
    }

    fn sampled_actions(&self) -> bool {
        true
    }
}
