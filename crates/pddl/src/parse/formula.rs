//! Conditions and effects.

use super::sexpr::{Expr, Result, typed_list};
use crate::model::{Atom, Condition, Domain, Effect, Objects, Term};
use crate::signature::{Signature, Types};

pub(super) const NUMERIC: &str = "numeric fluents (:fluents)";
pub(super) const TOTAL_COST: &str = "total-cost";

/// The names that a formula can use.
pub(super) struct Scope<'a> {
    domain: &'a Domain,
    objects: &'a Objects,
    variables: Vec<String>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(domain: &'a Domain, objects: &'a Objects) -> Self {
        Self { domain, objects, variables: Vec::new() }
    }

    /// Brings a typed list of variables into scope.
    pub(super) fn declare(&mut self, items: &[Expr]) -> Result<Vec<Types>> {
        let declare = |(name, types): (&Expr, &[Expr])| match name.word()? {
            word if word.starts_with('?') => {
                self.variables.push(word.to_owned());
                self.domain.type_ids(types)
            }
            word => Err(name.fault(format!("expected a variable such as `?{word}`"))),
        };
        typed_list(items)?.into_iter().map(declare).collect()
    }

    pub(super) fn variables(&self) -> &[String] {
        &self.variables
    }

    fn quantified<T>(
        &mut self,
        expr: &Expr,
        body: impl FnOnce(&mut Self, &Expr) -> Result<T>,
    ) -> Result<(Vec<Types>, T)> {
        let [variables, inner] = expr.operands()?;
        let outer = self.variables.len();
        let parsed = (self.declare(variables.list()?)?, body(self, inner)?);
        self.variables.truncate(outer);
        Ok(parsed)
    }

    /// The condition that `expr` has the truth value `wanted`.
    pub(super) fn condition(&mut self, expr: &Expr, wanted: bool) -> Result<Condition> {
        let junction = |all: bool, parts| if all == wanted { Condition::And(parts) } else { Condition::Or(parts) };
        if expr.list()?.is_empty() {
            return Ok(junction(true, Vec::new()));
        }
        Ok(match expr.call()? {
            (head @ ("and" | "or"), parts) => {
                junction(head == "and", parts.iter().map(|part| self.condition(part, wanted)).collect::<Result<_>>()?)
            }
            ("not", _) => self.condition(&expr.operands::<1>()?[0], !wanted)?,
            ("imply", _) => {
                let [premise, conclusion] = expr.operands()?;
                junction(false, vec![self.condition(premise, !wanted)?, self.condition(conclusion, wanted)?])
            }
            (head @ ("forall" | "exists"), _) => {
                let (types, body) = self.quantified(expr, |scope, body| scope.condition(body, wanted))?;
                let quantifier = if (head == "forall") == wanted { Condition::Forall } else { Condition::Exists };
                quantifier(types, Box::new(body))
            }
            ("=", [a, b]) if a.word().is_ok() && b.word().is_ok() => {
                Condition::Equal([self.term(a)?, self.term(b)?], wanted)
            }
            ("=" | "<" | ">" | "<=" | ">=", [_, _]) => return Err(expr.unsupported(NUMERIC)),
            ("preference", [.., last]) if last.list().is_ok() => {
                return Err(expr.unsupported("preferences (:preferences)"));
            }
            _ => Condition::Literal(self.fact(expr)?, wanted),
        })
    }

    pub(super) fn effects(&mut self, expr: &Expr) -> Result<Vec<Effect>> {
        if expr.list()?.is_empty() {
            return Ok(Vec::new());
        }
        Ok(vec![match expr.call()? {
            ("and", parts) => {
                return Ok(parts.iter().map(|part| self.effects(part)).collect::<Result<Vec<_>>>()?.concat());
            }
            ("not", _) => Effect::Set(self.changeable(&expr.operands::<1>()?[0])?, false),
            ("when", _) => {
                let [condition, effects] = expr.operands()?;
                Effect::When(self.condition(condition, true)?, self.effects(effects)?)
            }
            ("forall", _) => {
                let (types, effects) = self.quantified(expr, Self::effects)?;
                Effect::Forall(types, effects)
            }
            ("increase", [target, amount]) if matches!(target.call(), Ok((TOTAL_COST, []))) => match amount.call() {
                Ok(("+" | "-" | "*" | "/" | TOTAL_COST, _)) => return Err(amount.unsupported(NUMERIC)),
                Ok(_) => Effect::CostOf(self.function(amount)?),
                Err(_) => Effect::Cost(amount.number()?),
            },
            ("increase" | "decrease" | "assign" | "scale-up" | "scale-down", [target, _]) if target.list().is_ok() => {
                return Err(expr.unsupported(NUMERIC));
            }
            ("oneof" | "probabilistic", [.., last]) if last.list().is_ok() => {
                return Err(expr.unsupported("uncertain effects"));
            }
            _ => Effect::Set(self.changeable(expr)?, true),
        }])
    }

    pub(super) fn fact(&self, expr: &Expr) -> Result<Atom> {
        self.atom(expr, &self.domain.predicates, "predicate")
    }

    fn changeable(&self, expr: &Expr) -> Result<Atom> {
        let atom = self.fact(expr)?;
        match self.domain.derived.get(atom.symbol) {
            Some(true) => Err(expr.fault("this predicate is derived, so no action can change it")),
            _ => Ok(atom),
        }
    }

    pub(super) fn function(&self, expr: &Expr) -> Result<Atom> {
        self.atom(expr, &self.domain.functions, "function")
    }

    fn atom(&self, expr: &Expr, symbols: &[Signature], what: &str) -> Result<Atom> {
        let (name, terms) = expr.call()?;
        let symbol = (symbols.iter().position(|symbol| symbol.name == name))
            .ok_or_else(|| expr.fault(format!("the domain `{}` declares no {what} `{name}`", self.domain.name)))?;
        if terms.len() != symbols[symbol].arity() {
            return Err(expr.fault(format!(
                "`{name}` takes {} arguments, not {}",
                symbols[symbol].arity(),
                terms.len()
            )));
        }
        Ok(Atom { symbol, terms: terms.iter().map(|term| self.term(term)).collect::<Result<_>>()? })
    }

    fn term(&self, expr: &Expr) -> Result<Term> {
        let name = expr.word()?;
        let (term, what) = if name.starts_with('?') {
            (self.variables.iter().rposition(|variable| variable == name).map(Term::Variable), "variable")
        } else {
            (self.objects.ids.get(name).copied().map(Term::Object), "object")
        };
        term.ok_or_else(|| expr.fault(format!("the {what} `{name}` is not declared")))
    }
}
