//! Takes the place of `layers` in a build without that feature, where no layer can be prepared.

use std::time::Duration;

use anyhow::Result;
use onednn::{Context, Plan, TensorMut};

use super::Call;
use crate::contender::Turn;
use crate::layer::require_feature;
use crate::workload::Workload;

pub enum ReadyLayer {}

impl ReadyLayer {
    pub fn of(workload: &mut Workload, _: &Context) -> Result<Option<Self>> {
        require_feature(workload.case.op).map(|()| None)
    }

    pub fn plan(&self, _: &Call<'_>, _: &mut [TensorMut<'_>]) -> onednn::Result<Plan> {
        match *self {}
    }

    pub fn time(&self, _: &Call<'_>, _: &mut [TensorMut<'_>], _: Turn) -> onednn::Result<Duration> {
        match *self {}
    }
}
