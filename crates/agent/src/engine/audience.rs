//! The clients that wait for the engine: watches, questions and requests for the status.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use safetimer_client as client;

use crate::inbox::{Answer, Feed};

#[derive(Default)]
pub struct Audience {
    feeds: Vec<Weak<Feed>>,
    questions: HashMap<u64, Answer<Option<client::Member>>>,
    last_question: u64,
    /// They wait to learn which watchers hear whom.
    surveyors: Vec<Answer<Box<client::Status>>>,
}

impl Audience {
    /// For a watch that has had every event so far.
    pub fn add_feed(&mut self, feed: &Arc<Feed>) {
        self.feeds.retain(|feed| feed.strong_count() > 0);
        self.feeds.push(Arc::downgrade(feed));
    }

    pub fn publish(&mut self, line: &Arc<[u8]>) {
        (self.feeds).retain(|feed| feed.upgrade().is_some_and(|feed| feed.send(line)));
    }

    /// Returns the question's number.
    pub fn add_question(&mut self, answer: Answer<Option<client::Member>>) -> u64 {
        self.last_question += 1;
        self.questions.insert(self.last_question, answer);
        self.last_question
    }

    pub fn answer(&mut self, question: u64, about: Option<client::Member>) {
        if let Some(answer) = self.questions.remove(&question) {
            drop(answer.send(about));
        }
    }

    pub fn add_surveyor(&mut self, answer: Answer<Box<client::Status>>) {
        self.surveyors.push(answer);
    }

    pub fn answer_surveyors(&mut self, status: &client::Status) {
        for answer in self.surveyors.drain(..) {
            drop(answer.send(Box::new(status.clone())));
        }
    }
}
