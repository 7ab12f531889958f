"""Choose a layer and C with scikit-learn: python examples/grid_search.py PHOTOS"""

import sys

from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

from transferface import LinearSVM, cut, load_dataset

data = load_dataset(sys.argv[1])
train, test, train_people, test_people = train_test_split(
    data.photos, data.people, test_size=0.4, stratify=data.people, random_state=0
)
grid = {"cut__layer": ["conv_12_relu", "output"], "linearsvm__C": [1, 10]}
search = GridSearchCV(make_pipeline(cut("sface"), LinearSVM()), grid, cv=2).fit(train, train_people)
print(search.best_params_, f"gets {search.score(test, test_people):.1%} of held-out photos right")
