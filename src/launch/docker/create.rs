//! Creating a container, and attaching to it.

use bollard::Docker;
use bollard::container::AttachContainerResults;
use bollard::errors::Error;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions};

use super::engine::describe_error;

pub async fn create(docker: &Docker, name: &str, body: ContainerCreateBody) -> Result<(), String> {
    let options = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
    docker.create_container(Some(options), body).await.map_err(failed_to("create"))?;
    Ok(())
}

/// Call it before the container starts, so that none of its output is missed.
pub async fn attach(
    docker: &Docker,
    name: &str,
    stdin: bool,
) -> Result<AttachContainerResults, String> {
    let options = AttachContainerOptions {
        stream: true,
        stdin,
        stdout: true,
        stderr: true,
        ..Default::default()
    };
    docker.attach_container(name, Some(options)).await.map_err(failed_to("attach to"))
}

/// For `map_err`: the message for a request about the container that the engine refused.
pub fn failed_to(action: &'static str) -> impl Fn(Error) -> String {
    move |error| format!("cannot {action} its container: {}", describe_error(&error))
}
