//! Endless made-up notes, whose words are as unevenly used as a language's.

const SYLLABLES: [&str; 24] = [
    "an", "ber", "cor", "den", "el", "far", "gar", "hol", "in", "kel", "lan", "mar", "nor", "or",
    "pen", "ral", "son", "ter", "ul", "ver", "wen", "ton", "ley", "dor",
];
const VOCABULARY: f64 = 20_000.0;

pub struct Prose(fastrand::Rng);

impl Prose {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// By Zipf's law, past the few commonest words, which a search ignores.
    fn word(&mut self) -> String {
        let rank = (30.0 * (VOCABULARY / 30.0).powf(self.0.f64())) as usize;
        let digits = std::iter::successors(Some(rank), |rest| {
            Some(rest / SYLLABLES.len()).filter(|it| *it > 0)
        });
        digits
            .map(|rest| SYLLABLES[rest % SYLLABLES.len()])
            .collect()
    }

    pub fn words(&mut self, count: usize) -> String {
        let mut next = |place: usize| {
            if place.is_multiple_of(3) {
                ["the", "of", "and", "in"][self.0.usize(..4)].to_owned()
            } else {
                self.word()
            }
        };
        Vec::from_iter((0..count).map(&mut next)).join(" ")
    }

    pub fn note(&mut self) -> String {
        let length = self.0.usize(12..30);
        format!("{}.", self.words(length))
    }

    pub fn question(&mut self) -> String {
        format!("What about {}?", self.words(7))
    }

    /// A PDF with forty lines of text on each page.
    pub fn pdf(&mut self, pages: usize) -> Vec<u8> {
        let kids = String::from_iter((0..pages).map(|page| format!("{} 0 R ", 4 + 2 * page)));
        let mut objects = vec![
            "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
            format!(
                "<< /Type /Pages /Kids [{kids}] /Count {pages} /MediaBox [0 0 612 792] /Resources << /Font << /F 3 0 R >> >> >>"
            ),
            "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
        ];
        for page in 0..pages {
            let lines = String::from_iter((0..40).map(|_| format!("({}.) Tj T* ", self.words(12))));
            let content = format!("BT /F 10 Tf 14 TL 40 750 Td {lines}ET");
            objects.push(format!(
                "<< /Type /Page /Parent 2 0 R /Contents {} 0 R >>",
                5 + 2 * page
            ));
            objects.push(format!(
                "<< /Length {} >>\nstream\n{content}\nendstream",
                content.len()
            ));
        }
        let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), String::new());
        for (number, object) in (1..).zip(&objects) {
            table += &format!("{:010} 00000 n \n", file.len());
            file += &format!("{number} 0 obj\n{object}\nendobj\n");
        }
        let (size, start) = (objects.len() + 1, file.len());
        format!("{file}xref\n0 {size}\n0000000000 65535 f \n{table}trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{start}\n%%EOF\n").into_bytes()
    }
}
