use proptest::prelude::*;

use super::Grader::{Choice, Exact, Number};
use super::found::pattern;
use super::*;

fn reader(grader: Grader) -> Reader {
    Reader { grader, ..Reader::default() }
}

fn check(reader: &Reader, cases: &[(&str, &str)]) {
    let read = |text| reader.answer(Reply::whole(text)).unwrap_or_default();
    let wrong: Vec<_> = cases
        .iter()
        .filter(|(text, wanted)| read(text) != *wanted)
        .map(|(text, wanted)| (text, wanted, read(text)))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_number_is_read_whole() {
    let cases = [
        (r"The total is $\boxed{3{,}200}$.", "3200"),
        (r"The answer is $1,\!250$.", "1250"),
        (r"The answer is 12\,500 \text{ kg}.", "12500"),
        (r"The answer is $-\dfrac{3}{4}$.", "-0.75"),
        (r"\boxed{\frac13}", "1/3"),
        (r"\boxed{2\frac{1}{2}}", "2.5"),
        ("The answer is 1 1/2 cups.", "1.5"),
        ("The answer is 2½.", "2.5"),
        ("The answer is 2/6.", "1/3"),
        (r"The answer is $3 \times 10^{8}$ m/s.", "300000000"),
        ("It is 1.5e-3.", "0.0015"),
        ("So 2¹⁰.", "1024"),
        ("The answer is $1.2 million.", "1200000"),
        ("The answer is $18.00, for 2 days.", "18"),
        ("The answer is -$5.", "-5"),
        (r"\boxed{\$18.50}", "18.5"),
        (r"\boxed{x = 90^\circ}", "90"),
        ("It is 2 - 2.50 = -.50 in all.", "-0.5"),
        ("The answer is 3 apples + 4 apples = 7 apples.", "7"),
        ("The answer is 18 (9 * 2 = 18, less 0).", "18"),
        (r"The area is 48 \text{ cm}^{2}.", "48"),
        ("The floor has 40 m2.", "40"),
        ("She earns $18/hour.", "18"),
        ("It is *42*.", "42"),
        ("答案是5", "5"),
        ("The answer is 0.", "0"),
        ("The answer is 100.", "100"),
    ];
    check(&reader(Number), &cases);
}

#[test]
fn a_part_is_never_taken_for_the_number() {
    let parts = [r"2\sqrt{3}", r"\sqrt{2}", r"\frac{1}{\sqrt{2}}", r"2\pi", "3:30", "9-4", "1,2345", "2,5", "1.2.3"];
    for part in parts.into_iter().chain([r"0.\overline{3}", "2^{1/2}", "x + 3", "52_8", "1/0", "1e999999"]) {
        let texts = [format!("So {part}"), format!("The answer is {part}."), format!(r"4. \boxed{{{part}}}")];
        check(&reader(Number), &texts.each_ref().map(|text| (text.as_str(), "")));
    }
    check(&reader(Number), &[(r"\boxed{3 \text{ or } 4}", "")]);
}

#[test]
fn the_answer_is_in_the_last_box_or_else_the_last_announcement() {
    let cases = [
        ("3 + 4 = 7\n#### 1,250", "1250"),
        ("### Final Answer:\n\\[\n\\boxed{18}\n\\]", "18"),
        ("**Final Answer**\n\n$$\n18\n$$\nIn 2 steps.", "18"),
        ("#### 15\nI hope this answer is helpful!", "15"),
        (r"\boxed{4}, no: \boxed {5}. The answer is in 1 box, as \boxed{} asks.", "5"),
        (r"So $\fbox{7}$ in 2 steps", "7"),
        (r"So $\boxed 7$ in 2 steps", "7"),
        ("The answer is unknown.", ""),
        ("The answer is:\n**42** or 7", "42"),
        ("#### Step 3: add\n9 + 9 = 18", "18"),
        ("#### 1. Add\n9 + 9 = 18", "18"),
        ("#### 18 dollars for 2 days", "18"),
        ("The answer is 5. No, the answer is 7 of 9.", "7"),
        ("<answer>6</answer> of 9", "6"),
        ("<think>Maybe the answer is 12. No, 3 times 5.</think>\nHe has 15 apples.", "15"),
        ("\\boxed{12}, I guess.</think>15", "15"),
        ("<think>The answer is 12.", ""),
        ("<|channel|>analysis<|message|>The answer is 12.<|start|>assistant<|channel|>final<|message|>15", "15"),
        ("<|channel|>analysis<|message|>The answer is 12.", ""),
    ];
    check(&reader(Number), &cases);
    let extracting = Reader { extract: Some(pattern("<a>(.*?)</a>")), ..reader(Number) };
    check(&extracting, &[("<a>1</a> <a>2</a> 3", "2"), ("3", ""), ("<think><a>1</a></think>", "")]);
}

#[test]
fn an_unfinished_reply_must_have_stated_its_whole_answer() {
    let read = |text, starts_thinking| reader(Number).answer(Reply { text, starts_thinking, is_cut: true });
    assert_eq!([read("So 3 + 4 = 7 and", false), read("The answer is 12", false)], [None, None]);
    assert_eq!([read("The answer is 12. To", false), read("The answer is 12. To", true)], [Some("12".into()), None]);
}

#[test]
fn words_and_letters() {
    let words = [
        ("**Answer:** (Paris)", "paris"),
        ("It lies on the Seine.\n#### Paris\n", "paris"),
        ("#### Answer: Paris", "paris"),
        (" New  York. ", "new york"),
        ("Hm. Answer: \"C++\"", "c++"),
        (r"So $\boxed{\text{Paris}}$ it is.", "paris"),
    ];
    check(&reader(Exact), &words);
    let letters = [
        ("The answer is B, not C.", "B"),
        ("It is B, not C.", "B"),
        ("I think the answer is (b), a cat", "B"),
        (" C. Paris", "C"),
        ("A cat is an animal, so D.", "D"),
        ("Option (A) is too small, so I choose (C).", "C"),
        ("(A) is odd and (B) is even, so (B) is correct, of course.", "B"),
        (r"The final answer is $\boxed{\textbf{(C) } 12}$. That settles it.", "C"),
        ("(A) is odd and (B) is even, which is all I know", ""),
        ("I do not know", ""),
    ];
    check(&reader(Choice), &letters);
}

#[test]
fn a_base_model_is_read_up_to_its_answer_but_past_blank_lines() {
    let running_on = |grader| Reader { runs_on: true, ..reader(grader) };
    let numbers = [(" First 2 + 3 = 5.\n\nSo it is 10.", "10"), (" 4\n\nWhat is 3 + 3?\nAnswer: 6", "4")];
    check(&running_on(Number), &numbers);
    check(&running_on(Number), &[("2 + 3 = 5\n\nThe answer is 5.\n\nAnd 3 + 3?\nThe answer is 6.", "5")]);
    check(
        &running_on(Exact),
        &[(" Paris\n\nOf Peru?\nAnswer: Lima", "paris"), ("Let me see.\n\nAnswer: Lima", "lima")],
    );
}

#[test]
fn a_gold_number_is_read_whole_or_refused() {
    let gold = |text| reader(Number).gold(text);
    let clear = [("1,250.50", "1250.5"), ("1.25E+03", "1250"), ("1e-6", "0.000001"), ("–7 %", "-7"), ("12 cm^2", "12")];
    let worded = [("The answer is **₹42**!", "42"), ("3 x 10^8", "300000000"), ("He has 2. So 2 + 5 = 7 pens.", "7")];
    for (text, expected) in clear.into_iter().chain(worded) {
        assert_eq!(gold(text).as_deref(), Some(expected), "{text}");
    }
    let unclear = ["1250,5", "0,125", "1 250", "1.250,50", "#DIV/0!", "(7)", "2,5 kg", "1,5E+03", "- 5", "So #### 2,5"];
    for text in unclear.into_iter().chain(["", "2-", "3:30", "2 or 3", r"\sqrt{2}"]) {
        assert_eq!(gold(text), None, "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(0), ..Default::default() })]

    #[test]
    fn equal_fractions_are_equal_answers(above in -999..999, below in 1..999, factor in 1..99) {
        let read = |text: String| reader(Number).answer(Reply::whole(&text)).unwrap();
        let answer = read(format!("The answer is {above}/{below}."));
        prop_assert_eq!(&answer, &read(format!(r"\boxed{{\frac{{{}}}{{{}}}}}", above * factor, below * factor)));
        let (top, bottom) = answer.split_once('/').unwrap_or((&answer, "1"));
        let value = top.parse::<f64>().unwrap() / bottom.parse::<f64>().unwrap();
        prop_assert!((value - f64::from(above) / f64::from(below)).abs() < 1e-9);
    }

    #[test]
    fn no_text_makes_it_panic(text in r"(\\boxed|\\frac|answer is|####|</think>|[{}$^=/., \n-]|[0-9]|é|²){0,30}", is_cut: bool) {
        for grader in [Exact, Number, Choice] {
            let reader = Reader { runs_on: true, ..reader(grader) };
            let answers = [reader.answer(Reply { text: &text, starts_thinking: false, is_cut }), reader.gold(&text)];
            prop_assert!(answers.iter().flatten().all(|answer| !answer.is_empty()));
        }
    }
}
