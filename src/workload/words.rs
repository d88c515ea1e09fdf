//! Words that are one token each, after a space, in the common vocabularies.
//! They make up cache markers and fill synthetic prompts to their exact length.

const WORDS: &str = "\
    able act age air arm art baby back ball bank bar base bed bell bird black blue board boat body book \
    box boy bread bridge bright brown call camp car card care case cat chair child city class clean clear \
    clock close cloud coast cold color cook cool corn count country cover cross cup cut dark day deep \
    desk dog door draw dream dress drink drive drop dry early earth east edge egg end eye face fact fair \
    fall farm fast father field film find fine fire fish five flat floor flow fly food foot forest form \
    four free fresh friend front fruit full game garden gas girl glass gold good grass great green ground \
    group grow hair half hall hand happy hard head heart heat heavy help high hill home hope horse hot \
    hour house ice idea iron island job key kind king lake land large late law lead left letter life \
    light line list long low main map mark market metal milk mind money month moon morning mother music \
    name near new news next night nine north note number ocean office oil old open page paper park part \
    party path peace piece place plan plant play point power press price quick rain read red rest rich \
    ring river road rock room round rule run safe salt sand school sea season seat seven shape ship shop \
    short side sign silver simple six size sky sleep slow small snow soft song sound south space spring \
    square star step stone story street strong summer sun table team ten town train tree wall warm water \
    west white wind wood";

/// With about 250 words to choose from, two markers are alike once in four billion times.
pub(super) const MARKER_WORDS: usize = 4;

pub(super) fn all() -> Vec<&'static str> {
    WORDS.split(' ').collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use crate::dataset::tokenizer::LocalTokenizer;

    #[test]
    fn the_words_are_distinct_single_tokens() {
        let words = super::all();
        assert!(words.len() >= 250);
        assert_eq!(words.iter().collect::<HashSet<_>>().len(), words.len());
        for name in ["o200k_harmony", "r50k_base"] {
            let count =
                LocalTokenizer::embedded(name).unwrap().count(&format!(" {}", words.join(" "))).unwrap();
            assert_eq!(count, words.len(), "{name}");
        }
    }
}
