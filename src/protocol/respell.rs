//! One spelling for JSON that means the same, without the loss that reading numbers would bring.

use super::json::Json;
use super::object::Object;

impl Json {
    /// With no white space, and no escape that is not needed. Numbers stay as they are written.
    ///
    /// It must have passed [`Json::check_keys`].
    pub fn respelled(&self, sorts_keys: bool) -> Self {
        if let Some(items) = self.items() {
            return Self::array(items.map(|item| item.respelled(sorts_keys)));
        }
        if self.is_object()
            && let Ok(object) = self.object()
        {
            let mut members: Vec<_> =
                object.iter().map(|(key, value)| (key, value.respelled(sorts_keys))).collect();
            if sorts_keys {
                members.sort_by_key(|(key, _)| *key);
            }
            return members.into_iter().collect::<Object>().into();
        }
        self.as_str().map_or_else(|| self.clone(), |text| Self::from(&*text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_space_and_escapes_go_and_every_digit_stays() {
        let json =
            Json::literal(r#"{ "b": [ 18446744073709551617, 1.10 ], "\u0061": "\u0065\n" }"#);
        assert_eq!(
            json.respelled(true).to_string(),
            r#"{"a":"e\n","b":[18446744073709551617,1.10]}"#
        );
        assert_eq!(
            json.respelled(false).to_string(),
            r#"{"b":[18446744073709551617,1.10],"a":"e\n"}"#
        );
    }
}
