//! What expressions see of one call, and the budget that they share.

use std::cell::{OnceCell, RefCell, RefMut};
use std::collections::HashMap;

use cel::common::types::{CelList, CelMap, CelMapKey, CelString};
use cel::common::value::Val;

use super::arguments::{Arguments, ReadError, Reading, Selection};
use super::budget::{Budget, Limit};
use super::keys_read::KeysRead;
use super::program::{Program, RunError};
use crate::protocol::Json;

/// It costs nothing until an expression is evaluated.
pub struct Facts<'a> {
    args: Json,
    pub(super) user: &'a str,
    roles: &'a [String],
    user_variable: OnceCell<CelMap<'static>>,
    /// `args`, split when the first expression looks at it.
    arguments: RefCell<Option<Result<Arguments, ReadError>>>,
    budget: RefCell<Budget>,
    /// What conditions have said of the arguments, by their source, if those are gone.
    pub(super) outcomes: Option<HashMap<&'a str, bool>>,
}

impl<'a> Facts<'a> {
    pub fn new(args: &Json, user: &'a str, roles: &'a [String]) -> Self {
        Self {
            args: args.clone(),
            user,
            roles,
            user_variable: OnceCell::new(),
            arguments: RefCell::new(None),
            budget: RefCell::new(Budget::full()),
            outcomes: None,
        }
    }

    /// For a call whose arguments are gone. Any other condition that reads them cannot be evaluated.
    pub fn of_outcomes(
        outcomes: HashMap<&'a str, bool>,
        user: &'a str,
        roles: &'a [String],
    ) -> Self {
        Self { outcomes: Some(outcomes), ..Self::new(&Json::EMPTY_OBJECT, user, roles) }
    }

    /// The same call with a budget that an async worker can spare. If that is [`exceeded`], the
    /// answers mean nothing: move off the worker, and ask again with the full one.
    ///
    /// [`exceeded`]: Self::exceeded
    pub fn brief(&self) -> Self {
        let (budget, outcomes) = (Budget::brief().into(), self.outcomes.clone());
        Self { budget, outcomes, ..Self::new(&self.args, self.user, self.roles) }
    }

    /// The first limit that an expression has passed.
    pub fn exceeded(&self) -> Option<Limit> {
        self.budget.borrow().first_exceeded()
    }

    /// Gets ready to evaluate an expression that reads these `keys`.
    pub(super) fn read(&self, keys: &KeysRead) -> Result<Inputs<'_>, ReadError> {
        let mut budget = self.budget.borrow_mut();
        budget.start_expression();
        let mut arguments = self.arguments.borrow_mut();
        let split = arguments.get_or_insert_with(|| Arguments::split(&self.args, &mut budget));
        if let Err(error) = split {
            return Err(*error);
        }
        let arguments = RefMut::filter_map(arguments, |split| split.as_mut()?.as_mut().ok());
        let mut arguments = arguments.map_err(|_| ReadError::Unreadable)?;
        let selection = arguments.read(keys, &mut budget)?;
        let user = self.user_variable.get_or_init(|| user_variable(self.user, self.roles));
        Ok(Inputs { user, arguments, selection, budget })
    }
}

fn user_variable(name: &str, roles: &[String]) -> CelMap<'static> {
    let text = |text: &str| Box::new(CelString::from(text.to_owned())) as Box<dyn Val>;
    let roles = CelList::from(roles.iter().map(|role| text(role)).collect::<Vec<_>>());
    let members = [(CelMapKey::from("name"), text(name)), ("roles".into(), Box::new(roles))];
    HashMap::from(members).into()
}

/// The facts, as far as one expression reads them.
pub struct Inputs<'a> {
    user: &'a CelMap<'static>,
    arguments: RefMut<'a, Arguments>,
    selection: Selection,
    budget: RefMut<'a, Budget>,
}

impl Inputs<'_> {
    pub fn has_argument(&self, name: &str) -> bool {
        self.arguments.position(name).is_some()
    }

    pub fn has_lookalike(&self, keys: &KeysRead) -> bool {
        self.arguments.has_lookalike(keys, &self.selection)
    }

    pub fn has_lost_digits(&self) -> bool {
        self.arguments.has_lost_digits(&self.selection)
    }

    pub fn parse_json_text(&mut self) -> Result<bool, Limit> {
        self.arguments.parse_json_text(&self.selection, &mut self.budget)
    }

    pub fn run<T>(
        &mut self,
        program: &Program,
        reading: Reading,
        read: impl FnOnce(&dyn Val) -> T,
    ) -> Result<T, RunError> {
        self.arguments.with_map(&self.selection, reading, |args| {
            program.run(&[("args", args), ("user", self.user)], &mut self.budget, read)
        })
    }
}
