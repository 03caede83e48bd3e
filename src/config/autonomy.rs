//! A posture: a profile's defaults, with the direct settings over them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Config;
use super::values::{Setting, choice};

choice!(Profile { Unattended = "unattended", Supervised = "supervised", Debug = "debug" });
choice!(Role { Observer = "observer", Runner = "autonomy_runner", Maintainer = "maintainer" });
choice!(#[derive(Serialize, Deserialize, JsonSchema)] #[serde(rename_all = "lowercase")] GatePolicy { Strict = "strict", Lenient = "lenient", Manual = "manual" });

#[derive(Debug, Clone)]
pub struct Posture {
    pub is_unattended: bool,
    pub role: Role,
    pub allows_lock_bypass: bool,
    pub allows_gate_waiver: bool,
    /// The change loop's own waivers work until a posture or a setting closes them.
    pub allows_change_waiver: bool,
    pub enforces_gates: bool,
    pub evidence_term: Duration,
    pub gate_policy: GatePolicy,
    pub stop_on_phase_completion: bool,
    pub auto_retry_fidelity_gate: bool,
    pub max_tasks_per_session: u32,
    pub max_consecutive_errors: u32,
    pub max_fidelity_review_cycles_per_phase: u32,
}

impl Config {
    pub fn posture(&self) -> Posture {
        let (security, session, profile) = (
            &self.autonomy_security,
            &self.autonomy_session_defaults,
            self.autonomy_posture.profile,
        );
        let (is_unattended, is_debug) = (
            profile == Some(Profile::Unattended),
            profile == Some(Profile::Debug),
        );
        let has_hatches = profile.is_some() && !is_unattended;
        let (tasks, errors, cycles) = match profile {
            Some(Profile::Debug) => (250, 20, 10),
            Some(Profile::Supervised) => (100, 5, 3),
            _ => (100, 3, 3),
        };
        let usual_role = if is_unattended {
            Role::Runner
        } else {
            Role::Maintainer
        };
        Posture {
            is_unattended,
            role: security
                .role
                .as_deref()
                .map_or(usual_role, |it| Role::parse(it).unwrap_or(Role::Observer)),
            allows_lock_bypass: security.allow_lock_bypass.unwrap_or(has_hatches),
            allows_gate_waiver: security.allow_gate_waiver.unwrap_or(has_hatches),
            allows_change_waiver: security.allow_gate_waiver.unwrap_or(!is_unattended),
            enforces_gates: security.enforce_required_phase_gates.unwrap_or(!is_debug),
            evidence_term: security.gate_evidence_ttl.0,
            gate_policy: session.gate_policy.unwrap_or(if is_debug {
                GatePolicy::Manual
            } else {
                GatePolicy::Strict
            }),
            stop_on_phase_completion: session
                .stop_on_phase_completion
                .unwrap_or(profile.is_some() && !is_debug),
            auto_retry_fidelity_gate: session.auto_retry_fidelity_gate.unwrap_or(!is_debug),
            max_tasks_per_session: session.max_tasks_per_session.unwrap_or(tasks),
            max_consecutive_errors: session.max_consecutive_errors.unwrap_or(errors),
            max_fidelity_review_cycles_per_phase: session
                .max_fidelity_review_cycles_per_phase
                .unwrap_or(cycles),
        }
    }

    /// Mixes that are unsafe or cannot work. None of them stops the start.
    pub(super) fn autonomy_warnings(&self) -> Vec<String> {
        let (posture, flags) = (self.posture(), &self.feature_flags);
        let unsafe_mixes = [
            (
                posture.role != Role::Runner,
                format!("the role {}", posture.role.show()),
            ),
            (posture.allows_lock_bypass, "allow_lock_bypass".to_owned()),
            (posture.allows_gate_waiver, "allow_gate_waiver".to_owned()),
            (
                !posture.enforces_gates,
                "enforce_required_phase_gates = false".to_owned(),
            ),
            (
                posture.gate_policy != GatePolicy::Strict,
                format!("gate_policy = {}", posture.gate_policy.show()),
            ),
            (
                !posture.stop_on_phase_completion,
                "stop_on_phase_completion = false".to_owned(),
            ),
        ];
        let others = [
            (
                flags.autonomy_fidelity_gates && !flags.autonomy_sessions,
                "autonomy_fidelity_gates is on while autonomy_sessions is off, so no session can ask for a gate",
            ),
            (
                flags.autonomy_fidelity_gates && self.consultation.priority.is_empty(),
                "autonomy_fidelity_gates is on and consultation.priority is empty, so every gate fails",
            ),
            (
                posture.is_unattended && flags.autonomy_sessions && !flags.autonomy_fidelity_gates,
                "the posture is unattended and autonomy_fidelity_gates is off, so sessions stop at their first gate",
            ),
            (
                self.autonomy_posture.profile == Some(Profile::Debug)
                    && posture.role == Role::Runner,
                "the debug posture is not for unattended loops, but the role is autonomy_runner",
            ),
            (
                self.autonomy_security
                    .role
                    .as_deref()
                    .is_some_and(|it| Role::parse(it).is_err()),
                "autonomy_security.role is not maintainer, autonomy_runner or observer, so the role is observer",
            ),
        ];
        let mixes = unsafe_mixes
            .into_iter()
            .filter(|it| it.0 && posture.is_unattended)
            .map(|it| format!("the unattended posture is mixed with {}", it.1));
        mixes
            .chain(
                others
                    .into_iter()
                    .filter(|it| it.0)
                    .map(|it| it.1.to_owned()),
            )
            .collect()
    }
}
