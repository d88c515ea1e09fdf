//! NVIDIA Dynamo's front end. Its workers may run vLLM, SGLang or TensorRT-LLM, and it does not say which.

use super::{Engine, GENERIC, MetricsRoute, Support};

pub(super) const ENGINE: Engine = Engine {
    name: "dynamo",
    // A hosted catalogue also lists NVIDIA's models as owned by `nvidia`, among those of other owners.
    recognises: |fingerprint| fingerprint.owned_by == "nvidia" && !fingerprint.has_several_owners,
    ignore_eos: Support::Yes,
    metrics_routes: &[MetricsRoute::unproven("metrics")],
    metrics_hint: Some("Give each Dynamo worker's page, on its DYN_SYSTEM_PORT, with --metrics-url."),
    ..GENERIC
};
