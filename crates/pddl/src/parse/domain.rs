//! Domain files.

use std::sync::Arc;

use super::formula::Scope;
use super::sexpr::{self, Expr, Result, typed_list};
use crate::derive::strata;
use crate::model::{Atom, Condition, Domain, Effect, Objects, Schema, Term};
use crate::signature::{ObjectId, Signature, Types};

impl Domain {
    /// Parses a domain. `file` names it in errors. A feature is refused where it is used, so a
    /// requirement that is declared but never needed does no harm.
    pub fn parse(file: &str, text: &str) -> Result<Arc<Self>> {
        sexpr::in_file(file, sexpr::read(text).and_then(|forms| Self::from_forms(&forms))).map(Arc::new)
    }

    fn from_forms(forms: &[Expr]) -> Result<Self> {
        let (name, sections) = sexpr::definition(forms, "domain")?;
        let mut domain =
            Self { name: name.word()?.into(), types: vec![("object".into(), Vec::new())], ..Self::default() };
        const ORDER: [&str; 7] =
            [":requirements", ":types", ":constants", ":predicates", ":functions", ":derived", ":action"];
        let mut rules = Vec::new();
        let mut sections: Vec<_> =
            sections.iter().map(|section| Ok((section, section.call()?))).collect::<Result<_>>()?;
        sections.sort_by_key(|(_, (keyword, _))| ORDER.iter().position(|known| known == keyword));
        for (section, (keyword, items)) in sections {
            match keyword {
                ":requirements" => {}
                ":types" => domain.add_types(items)?,
                ":constants" => domain.constants = domain.with_objects(items, domain.constants.clone())?,
                ":predicates" => domain.predicates.extend(domain.signatures(items)?),
                ":functions" => domain.functions.extend(domain.signatures(items)?),
                ":action" => domain.schemas.push(domain.schema(section, items)?),
                ":durative-action" => return Err(section.unsupported("durative actions (:durative-actions)")),
                ":derived" => rules.push(domain.rule(section)?),
                ":axiom" => return Err(section.unsupported("axioms in the form of PDDL 1.2 (:axiom)")),
                ":constraints" => return Err(section.unsupported("trajectory constraints (:constraints)")),
                ":process" | ":event" => return Err(section.unsupported("processes and events (:time)")),
                _ => return Err(section.fault(format!("a domain has no section `{keyword}`"))),
            }
        }
        domain.derived.resize(domain.predicates.len(), false);
        let circular = |name: &str| format!("the derived predicate `{name}` depends on its own negation");
        domain.rules = strata(rules).map_err(|predicate| name.fault(circular(&predicate)))?;
        domain.fluent = domain.derived.clone();
        let mut effects: Vec<_> = domain.schemas.iter().flat_map(|schema| &schema.effects).collect();
        while let Some(effect) = effects.pop() {
            match effect {
                Effect::Set(atom, _) => domain.fluent[atom.symbol] = true,
                Effect::Cost(_) | Effect::CostOf(_) => domain.has_costs = true,
                Effect::When(_, inner) | Effect::Forall(_, inner) => effects.extend(inner),
            }
        }
        Ok(domain)
    }

    /// A supertype needs no declaration of its own, and a type may have several.
    fn add_types(&mut self, items: &[Expr]) -> Result<()> {
        let mut id_of = |name: &Expr| -> Result<usize> {
            let name = name.word()?;
            Ok(self.types.iter().position(|known| known.0 == name).unwrap_or_else(|| {
                self.types.push((name.to_owned(), vec![0]));
                self.types.len() - 1
            }))
        };
        let mut links = Vec::new();
        for (name, parents) in typed_list(items)? {
            links.push((id_of(name)?, parents.iter().map(&mut id_of).collect::<Result<Vec<_>>>()?));
        }
        links.into_iter().for_each(|(id, parents)| self.types[id].1.extend(parents));
        Ok(())
    }

    pub(super) fn type_ids(&self, names: &[Expr]) -> Result<Types> {
        let id_of = |name: &Expr| {
            let word = name.word()?;
            self.types
                .iter()
                .position(|known| known.0 == word)
                .ok_or_else(|| name.fault(format!("the type `{word}` is not declared")))
        };
        if names.is_empty() { Ok(vec![0]) } else { names.iter().map(id_of).collect() }
    }

    pub(super) fn with_objects(&self, items: &[Expr], mut objects: Objects) -> Result<Objects> {
        for (name, types) in typed_list(items)? {
            objects.declare(self, name.word()?, &self.type_ids(types)?);
        }
        Ok(objects)
    }

    /// Functions may be followed by `- number`.
    fn signatures(&self, items: &[Expr]) -> Result<Vec<Signature>> {
        let mut signatures: Vec<Signature> = Vec::new();
        for (item, result) in typed_list(items)? {
            let (name, parameters) = item.call()?;
            if result.iter().any(|kind| kind.word() != Ok("number")) {
                return Err(item.unsupported("object fluents (:object-fluents)"));
            }
            if signatures.iter().any(|other| other.name == name) {
                return Err(item.fault(format!("`{name}` is declared twice")));
            }
            signatures.push(Signature {
                name: name.into(),
                parameters: Scope::new(self, &self.constants).declare(parameters)?,
            });
        }
        Ok(signatures)
    }

    fn rule(&mut self, section: &Expr) -> Result<Schema> {
        let [head, body] = section.operands()?;
        let (name, variables) = head.call()?;
        let mut scope = Scope::new(self, &self.constants);
        let signature = Signature { name: name.into(), parameters: scope.declare(variables)? };
        let symbol = self.predicates.iter().position(|known| known.name == name && known.arity() == signature.arity());
        let symbol = symbol.ok_or_else(|| {
            head.fault(format!("no predicate `{name}` of {} arguments is declared", signature.arity()))
        })?;
        let effects =
            vec![Effect::Set(Atom { symbol, terms: (0..signature.arity()).map(Term::Variable).collect() }, true)];
        let rule = Schema {
            signature,
            variables: scope.variables().into(),
            precondition: scope.condition(body, true)?,
            effects,
        };
        self.derived.resize(self.predicates.len(), false);
        self.derived[symbol] = true;
        Ok(rule)
    }

    fn schema(&self, section: &Expr, items: &[Expr]) -> Result<Schema> {
        let (name, fields) = items.split_first().ok_or_else(|| section.fault("an action needs a name"))?;
        let signature = Signature { name: name.word()?.into(), parameters: Vec::new() };
        if self.actions().any(|other| other.name == signature.name) {
            return Err(name.fault(format!("the action `{}` is declared twice", signature.name)));
        }
        let mut schema =
            Schema { signature, variables: Vec::new(), precondition: Condition::And(Vec::new()), effects: Vec::new() };
        let mut scope = Scope::new(self, &self.constants);
        let mut seen = Vec::new();
        for field in fields.chunks(2) {
            let key = field[0]
                .word()
                .map_err(|_| field[0].fault("expected a keyword: several conditions or effects need an `and`"))?;
            match (key, field.get(1)) {
                _ if seen.contains(&key) => return Err(field[0].fault(format!("`{key}` is given twice"))),
                (":parameters", Some(value)) => schema.signature.parameters = scope.declare(value.list()?)?,
                (":precondition", Some(value)) => schema.precondition = scope.condition(value, true)?,
                (":effect", Some(value)) => schema.effects = scope.effects(value)?,
                (":vars", _) => return Err(field[0].unsupported("local variables (:vars)")),
                _ => {
                    return Err(field[0].fault(format!(
                        "expected :parameters, :precondition or :effect and its value, found `{key}`"
                    )));
                }
            }
            seen.push(key);
        }
        schema.variables = scope.variables().into();
        Ok(schema)
    }
}

impl Objects {
    /// Declaring an object again adds to its types.
    pub(crate) fn declare(&mut self, domain: &Domain, name: &str, types: &[usize]) -> ObjectId {
        let id = *self.ids.entry(name.to_owned()).or_insert_with(|| {
            self.names.push(name.to_owned());
            self.types.push(Vec::new());
            self.names.len() as ObjectId - 1
        });
        let own = &mut self.types[id as usize];
        let mut pending = types.to_vec();
        while let Some(kind) = pending.pop() {
            if !own.contains(&kind) {
                own.push(kind);
                pending.extend(&domain.types[kind].1);
            }
        }
        id
    }
}
